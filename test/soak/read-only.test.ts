import { describe, expect, it } from 'vitest'
import { waitUntil } from '../../src/lab/wait.js'
import { useCluster } from '../contract/stage.js'
import { DATABASES } from './databases.js'

describe.each(Object.entries(DATABASES))('a primary on %s', (_, { driver, settings, setReadOnly }) => {
  const stage = useCluster(driver, { settings })

  it('that turns read-only several times in a row fails no write', async () => {
    const { pool, insert, tokens } = await stage.warm({ max: 1 })
    const { primary } = stage.cluster
    for (const token of ['a', 'b', 'c']) {
      await setReadOnly(primary, true)
      const write = pool.query(insert, [token]).catch((error) => error)
      await waitUntil('the outage to show', () => pool.stats().state === 'down')
      await setReadOnly(primary, false)
      expect(await write).toEqual([{ count: 1 }])
    }
    expect(await tokens()).toEqual(['a', 'b', 'c'])
  })
})
