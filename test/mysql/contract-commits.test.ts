import { describeCommits } from '../contract/commits.js'
import { driver } from './driver.js'

describeCommits(driver)
