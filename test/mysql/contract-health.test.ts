import { describeHealth } from '../contract/health.js'
import { driver } from './driver.js'

describeHealth(driver)
