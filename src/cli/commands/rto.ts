import { parseArgs } from 'node:util'
import { PROFILE_NAMES, type Prediction, type ProfileName, predictRecovery } from '../../rto/index.js'
import { CLUSTER_FLAGS, CLUSTER_HELP, clusterOptions } from '../cluster-flags.js'
import { durationFlag } from '../flag-values.js'
import { checkHtmlPath, OUTPUT_FLAGS, output } from '../report/output.js'
import { comparisonReport, predictionReport } from '../report/rto-report.js'

const HELP = `Usage: ridethrough rto [options]

Predicts how long a Patroni cluster behind HAProxy takes no writes. With no input it compares the four profiles.

Input, each overriding those above it:
${CLUSTER_HELP}

Output:
  --target T       exit with 1 if the worst case is longer, and propose settings that meet it
  --json           print the figures unrounded, as JSON
  --html FILE      also write a page with charts`

export async function run(args: string[]): Promise<number> {
  const { values: flags, positionals } = parseArgs({
    args,
    allowPositionals: true,
    options: { ...CLUSTER_FLAGS, ...OUTPUT_FLAGS, target: { type: 'string' }, help: { type: 'boolean', short: 'h' } },
  })
  if (flags.help) {
    console.log(HELP)
    return 0
  }
  // Refused here and not by the parser, whose message would repeat a URL with its password.
  if (positionals.length > 0) throw new Error('give a file or URL after --patroni, --haproxy or --pigsty. See --help.')
  checkHtmlPath(flags.html)
  const target = flags.target === undefined ? undefined : durationFlag('--target', flags.target)
  const options = clusterOptions(flags)
  if (options) {
    const prediction = await predictRecovery({ ...options, target })
    await output(flags, prediction, predictionReport(prediction))
    return prediction.target?.met === false ? 1 : 0
  }
  const predictions = {} as Record<ProfileName, Prediction>
  for (const profile of PROFILE_NAMES) predictions[profile] = await predictRecovery({ profile, target })
  await output(flags, predictions, comparisonReport(predictions))
  return predictions.fast.target?.met === false ? 1 : 0
}
