import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { findCommand, findProgram, PROGRAMS, type ProgramName } from './programs.js'

/** Runs as root, with the packages as arguments. Debian starts and enables what it installs; this prevents both. */
const APT_SCRIPT = `
set -eu
exec 9>/run/ridethrough-install.lock
flock 9

policy=/usr/sbin/policy-rc.d
no_cluster=/etc/postgresql-common/createcluster.d/ridethrough.conf
boot_links() { find /etc/systemd/system/*.wants /etc/rc[2-5].d -type l ! -name 'K*' 2>/dev/null || true; }
restore() {
  rm -f $no_cluster
  if grep -qs ridethrough $policy; then rm $policy; fi
  if [ -e $policy.before-ridethrough ]; then mv $policy.before-ridethrough $policy; fi
}
finish() {
  restore
  for link in $(boot_links | grep -vxF "$links_before"); do
    case $link in
      /etc/rc*) update-rc.d "\${link##*/S??}" disable || true ;;
      *) rm -f "$link" ;;
    esac
  done
}

restore # after an earlier run that was killed
links_before=$(echo none; boot_links)
trap finish EXIT
trap 'exit 130' INT TERM HUP

verdict=0
$policy ridethrough start >/dev/null 2>&1 || verdict=$?
if [ $verdict != 101 ]; then
  if [ -e $policy ]; then mv $policy $policy.before-ridethrough; fi
  printf '#!/bin/sh\\n# ridethrough is installing servers\\nexit 101\\n' >$policy
  chmod 755 $policy
fi
mkdir -p \${no_cluster%/*}
echo 'create_main_cluster = false' >$no_cluster

export DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1
apt-get -qq update || echo 'Could not refresh every package list; trying with those at hand.'
apt-get -qq -y -o DPkg::Lock::Timeout=300 install --no-install-recommends --no-upgrade --no-remove "$@" 9>&- >/dev/null
`

/** Output goes to stderr, so that a command's `--json` stays clean. */
async function runInstaller(command: string, args: readonly string[]): Promise<void> {
  await once(spawn(command, args, { stdio: ['inherit', 2, 2] }), 'exit')
}

async function installWithApt(missing: readonly ProgramName[]): Promise<void> {
  const args = ['-c', APT_SCRIPT, 'install', ...missing.flatMap((name) => PROGRAMS[name].apt)]
  const isRoot = process.getuid?.() === 0
  if (!isRoot && !findCommand(['sudo'])) throw new Error(`installing ${missing.join(', ')} needs root or sudo`)
  console.error(`Installing ${missing.join(', ')} with ${isRoot ? '' : 'sudo '}apt-get. No service will be started.`)
  await (isRoot ? runInstaller('sh', args) : runInstaller('sudo', ['sh', ...args]))
}

async function installWithBrew(brew: string, missing: readonly ProgramName[]): Promise<void> {
  console.error(`Installing ${missing.join(', ')} with Homebrew. No service will be started.`)
  for (const name of missing) {
    const formula = PROGRAMS[name].brew
    if (!formula) continue
    // Homebrew refuses to run twice at once; lockf makes the second wait.
    const lockf = findCommand(['lockf'])
    const args = ['install', ...formula]
    await (lockf
      ? runInstaller(lockf, ['-k', '/tmp/ridethrough-install.lock', brew, ...args])
      : runInstaller(brew, args))
  }
}

/** Installs those of the programs that are missing, saying so first. Cheap when none is. */
export async function ensureInstalled(...names: ProgramName[]): Promise<void> {
  const findMissing = (): ProgramName[] => names.filter((name) => findProgram(name) === undefined)
  const missing = findMissing()
  if (missing.length === 0) return

  const brew = findCommand(['brew'])
  if (process.platform === 'linux' && findCommand(['apt-get'])) await installWithApt(missing)
  else if (brew) await installWithBrew(brew, missing)

  const left = findMissing()
  if (left.length > 0) {
    throw new Error(
      `could not install ${left.join(', ')} with apt-get or Homebrew. Install it on the PATH and run again.`,
    )
  }
}
