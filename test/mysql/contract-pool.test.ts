import { describeHealth } from '../contract/health.js'
import { describeKeys } from '../contract/keys.js'
import { describeReplicas } from '../contract/replicas.js'
import { driver } from './driver.js'

describeHealth(driver)
describeKeys(driver)
describeReplicas(driver)
