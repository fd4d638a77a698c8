import { describeCommits } from '../contract/commits.js'
import { describeFaults } from '../contract/faults.js'
import { describeReplay } from '../contract/replay.js'
import { describeSchedules } from '../contract/schedules.js'
import { driver } from './driver.js'

describeFaults(driver)
describeCommits(driver)
describeReplay(driver)
describeSchedules(driver)
