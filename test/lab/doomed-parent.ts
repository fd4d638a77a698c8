// Starts a pair, freezes its primary, says where it lives, and ends in the way that it is told to.
import { startPostgres } from '../../src/lab/postgres.js'

const cluster = await startPostgres()
cluster.primary.freeze()
process.once('message', () => {
  throw new Error('crashing as told')
})
process.send?.(cluster.sandbox.folder)
