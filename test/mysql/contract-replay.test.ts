import { describeReplay } from '../contract/replay.js'
import { driver } from './driver.js'

describeReplay(driver)
