import { describeReplicas } from '../contract/replicas.js'
import { driver } from './driver.js'

describeReplicas(driver)
