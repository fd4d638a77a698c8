import { Client, Pool } from 'ridethrough/pg'
import { ending, useCluster } from '../contract/stage.js'
import { driver } from './driver.js'

/** The contract's stage, with real pools and clients as well. */
export function usePostgres(options?) {
  const stage = useCluster(driver, options)
  return Object.assign(stage, {
    pgPool: (connectionString = stage.cluster.url, config = {}) => ending(new Pool({ connectionString, ...config })),
    async client(connectionString = stage.cluster.url, config = {}) {
      const client = ending(new Client({ connectionString, ...config }))
      await client.connect()
      return client
    },
    /** Runs SQL as the superuser, and gives the first value. */
    async admin(sql) {
      return Object.values((await stage.cluster.primary.query(sql))[0] ?? {})[0]
    },
    /** A new login with no rights but on `table`, and its version of a URL. */
    async login(name, table, url = stage.cluster.url) {
      const { primary, password } = stage.cluster
      await primary.query(`CREATE ROLE ${name} LOGIN PASSWORD '${password}'; GRANT ALL ON ${table} TO ${name}`)
      return url.replace('//app:', `//${name}:`)
    },
  })
}
