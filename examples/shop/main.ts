import { pino } from 'pino'
import { createShop } from './shop.js'

const { DATABASE_URL, REDIS_URL, REDIS_SENTINELS, REDIS_MASTER = 'mymaster', PORT = '3000' } = process.env
if (!DATABASE_URL) throw new Error('Set DATABASE_URL, such as postgres://app@db1:5432,db2:5432/shop')

const sentinels = REDIS_SENTINELS?.split(',').map((address) => {
  const { hostname, port } = new URL(`redis://${address.trim()}`)
  return { host: hostname, port: Number(port || 26379) }
})
const logger = pino()
const redis = sentinels ? { name: REDIS_MASTER, sentinels } : REDIS_URL
const { server, close } = await createShop({ database: DATABASE_URL, redis, logger })

server.listen(Number(PORT), '127.0.0.1', () => logger.info(server.address(), 'listening'))
for (const signal of ['SIGINT', 'SIGTERM']) process.once(signal, close)
