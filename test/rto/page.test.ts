import { pathToFileURL } from 'node:url'
import { type Browser, chromium } from 'playwright-core'
import { afterAll, beforeAll, expect, it } from 'vitest'
import * as rto from '../../src/cli/commands/rto.js'
import * as socketDemo from '../../src/cli/demos/socket.js'
import { toHtml } from '../../src/cli/report/html.js'
import { programPath } from '../../src/lab/programs.js'
import { runCommand, scratchFile, scratchPath } from './support.js'

let browser: Browser
beforeAll(async () => {
  browser = await chromium.launch({ executablePath: programPath('chromium') })
})
afterAll(() => browser?.close())

/** For each canvas: what its chart was given, and how many pixels are in the colour of the first series and of marks. */
const CHARTS = `[...document.querySelectorAll('canvas')].map((canvas) => {
  const { data } = canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height)
  const count = (r, g, b) => data.filter((v, i) => i % 4 === 0 && Math.hypot(v - r, data[i + 1] - g, data[i + 2] - b) < 12).length
  const { labels, datasets } = Chart.getChart(canvas).data
  return { labels, datasets: datasets.map(({ label, data }) => ({ label, data })), series: count(...datasets[0].backgroundColor.match(/\\w\\w/g).map((hex) => parseInt(hex, 16))), marks: count(179, 38, 30) }
})`

interface Drawn {
  labels: string[]
  datasets: { label: string; data: unknown[] }[]
  series: number
  marks: number
}

async function open(path: string) {
  const page = await browser.newPage()
  const requests: string[] = []
  const errors: string[] = []
  page.on('request', (request) => requests.push(request.url()))
  page.on('pageerror', (error) => errors.push(error.message))
  page.on('console', (message) => message.type() === 'error' && errors.push(message.text()))
  await page.goto(pathToFileURL(path).href)
  const charts = await page.evaluate<Drawn[]>(CHARTS)
  expect({ requests, errors }).toEqual({ requests: [pathToFileURL(path).href], errors: [] })
  return { page, charts }
}

it("draws rto's phases from one file, with no other request", async () => {
  await runCommand(rto, '--profile', 'fast', '--html', scratchPath('rto.html'))
  const { page, charts } = await open(scratchPath('rto.html'))
  expect(charts.map(({ series }) => series > 1000)).toEqual([true, true, true, true])
  expect(charts[0]?.datasets[1]).toEqual({ label: 'A replica notices', data: [[17.5, 20], [20, 25], null, null] })
  expect(await page.locator('table').first().innerText()).toContain('17 / 22 / 29')
})

it("draws the socket demo's outage, and accounts for every reading", async () => {
  const { stdout } = await runCommand(socketDemo, '--interval', '100ms', '--json', '--html', scratchPath('socket.html'))
  const { sent, acknowledged, series } = JSON.parse(stdout)
  expect(acknowledged).toBe(sent)
  // Readings waited while the server was down, which is for longer than an interval.
  expect(Math.max(...series.map(({ worstLatency }) => worstLatency))).toBeGreaterThan(100)
  const { charts } = await open(scratchPath('socket.html'))
  expect(charts.map(({ marks }) => marks > 50)).toEqual([true, true])
  expect(charts[0]?.datasets[0]?.data).toHaveLength(series.length - 1)
})

it('draws throughput and latency with the fault marked, and keeps all text as text', async () => {
  const text = `</script></title><img src=x onerror="document.title='run'"> "&amp;' <!--`
  const points = [0, 1, 2, 3].map((at) => ({ at, perSecond: at === 2 ? 0 : 200, latency: at === 2 ? null : 10 ** at }))
  const section = {
    heading: text,
    table: [[text], [text]],
    lines: [text],
    bars: [{ label: text, parts: [{ label: text, seconds: 2 }] }],
    timeline: {
      axes: { perSecond: text, latency: text },
      series: [{ label: text, points }],
      marks: [{ label: text, at: 1.5 }],
    },
  }
  const { page, charts } = await open(scratchFile('text.html', toHtml({ title: text, sections: [section] })))
  expect(await page.locator('h1, h2, th, td, p').allTextContents()).toEqual(Array(5).fill(text))
  expect([await page.title(), await page.locator('img').count()]).toEqual([text, 0])
  expect(charts.map(({ datasets }) => datasets[0]?.label)).toEqual([text, text, text])
  expect(charts.map(({ series, marks }) => [series > 200, marks > 50])).toEqual([
    [true, false],
    [true, true],
    [true, true],
  ])
  expect(charts[2]?.datasets[0]?.data[3]).toEqual({ x: 3, y: 1000 })
})
