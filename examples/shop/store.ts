import type { Cache } from 'ridethrough/cache'
import type { Pool } from 'ridethrough/pg'

export interface Product {
  readonly id: number
  readonly name: string
  readonly priceCents: number
}

export interface Order {
  readonly id: string
  readonly productId: number
  readonly quantity: number
  readonly totalCents: number
}

/** The caller's mistake, with its HTTP status. */
export class Refusal extends Error {
  readonly status: number

  constructor(status: number, message: string) {
    super(message)
    this.status = status
  }
}

const SCHEMA = `
  CREATE TABLE IF NOT EXISTS products (
    id integer PRIMARY KEY, name text NOT NULL, price_cents integer NOT NULL, stock integer NOT NULL
  );
  CREATE TABLE IF NOT EXISTS orders (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    product_id integer NOT NULL REFERENCES products, quantity integer NOT NULL, total_cents integer NOT NULL
  );
  INSERT INTO products VALUES (1, 'Kettle', 2900, 1000000), (2, 'Teapot', 1800, 1000000), (3, 'Mug', 700, 1000000)
  ON CONFLICT DO NOTHING`

/** There is no retry loop here, and no handling of failovers. */
export class Store {
  readonly #pool: Pool
  readonly #cache: Cache

  constructor(pool: Pool, cache: Cache) {
    this.#pool = pool
    this.#cache = cache
  }

  async install(): Promise<void> {
    await this.#pool.query(SCHEMA)
  }

  async product(id: number): Promise<Product> {
    const load = async (): Promise<Product | undefined> => {
      const sql = 'SELECT id, name, price_cents AS "priceCents" FROM products WHERE id = $1'
      return (await this.#pool.query<Product>(sql, [id])).rows[0]
    }
    const product = await this.#cache.getOrLoad(`product:${id}`, load)
    if (!product) throw new Refusal(404, 'no such product')
    return product
  }

  /** A repeat with the same key gets the first order back, whichever instance it reaches. */
  async placeOrder(idempotencyKey: string, productId: number, quantity: number): Promise<Order> {
    await this.product(productId)
    const order = await this.#pool.transaction(
      async (tx) => {
        // Money comes from the database: a cached price may be stale.
        const take = 'UPDATE products SET stock = stock - $2 WHERE id = $1 AND stock >= $2 RETURNING price_cents'
        const [taken] = (await tx.query(take, [productId, quantity])).rows
        if (!taken) throw new Refusal(409, 'out of stock')
        const totalCents = taken.price_cents * quantity
        const insert = 'INSERT INTO orders (product_id, quantity, total_cents) VALUES ($1, $2, $3) RETURNING id'
        const { rows } = await tx.query(insert, [productId, quantity, totalCents])
        return { id: rows[0].id, productId, quantity, totalCents }
      },
      { idempotencyKey: `order:${idempotencyKey}` },
    )
    if (order.productId !== productId || order.quantity !== quantity) {
      throw new Refusal(422, 'this Idempotency-Key was used for another order')
    }
    return order
  }
}
