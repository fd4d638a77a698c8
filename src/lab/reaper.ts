// A process of its own. Each line of input lists all that its parent has left; the end of input is the parent's death.
import { createInterface } from 'node:readline'
import { type Leftover, sweep } from './leftovers.js'

let leftovers: Leftover[] = []
createInterface({ input: process.stdin })
  .on('line', (line) => {
    // A parent killed in mid-line leaves the list before it in force.
    if (line.endsWith(' end')) leftovers = JSON.parse(line.slice(0, -' end'.length))
  })
  .on('close', () => sweep(leftovers))
