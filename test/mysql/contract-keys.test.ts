import { describeKeys } from '../contract/keys.js'
import { driver } from './driver.js'

describeKeys(driver)
