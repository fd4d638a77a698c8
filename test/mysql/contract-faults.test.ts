import { describeFaults } from '../contract/faults.js'
import { driver } from './driver.js'

describeFaults(driver)
