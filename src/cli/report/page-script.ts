/** Runs in the page, after Chart.js. Each canvas carries its own data, and all text is drawn, never parsed. */
export const PAGE_SCRIPT = `
const COLOURS = ['#2f6fb3', '#e08a1e', '#2f9e6b', '#8e5bb5', '#c94f4f', '#3aa6b9', '#8a7a4e', '#777f8a']
const colour = (index) => COLOURS[index % COLOURS.length]
const axis = (text, more) => ({ title: { display: true, text }, ...more })
Chart.defaults.animation = false
Chart.defaults.maintainAspectRatio = false
Chart.defaults.font.family = getComputedStyle(document.body).fontFamily
Chart.defaults.plugins.legend.labels.boxWidth = 12

const figures = [...document.querySelectorAll('[data-chart]')].map((figure) => ({ figure, data: JSON.parse(figure.dataset.chart) }))
const phasesOf = (rows) => [...new Set(rows.flatMap((row) => row.parts.map((part) => part.label)))]
// A phase keeps its colour from chart to chart.
const ALL_PHASES = phasesOf(figures.map(({ data }) => data).filter(Array.isArray).flat())

function bars(rows) {
  // Each part floats from its start to its end, since rows can hold the same phases in a different order.
  const span = (row, phase) => {
    const index = row.parts.findIndex((part) => part.label === phase)
    const start = row.parts.slice(0, index).reduce((sum, part) => sum + part.seconds, 0)
    return index < 0 ? null : [start, start + row.parts[index].seconds]
  }
  const label = ({ dataset, raw }) => dataset.label + ': ' + (raw[1] - raw[0]).toFixed(2) + ' s'
  return {
    type: 'bar',
    data: {
      labels: rows.map((row) => row.label),
      datasets: phasesOf(rows).map((phase) => (
        { label: phase, data: rows.map((row) => span(row, phase)), backgroundColor: colour(ALL_PHASES.indexOf(phase)), grouped: false }
      )),
    },
    options: {
      indexAxis: 'y',
      scales: { x: axis('seconds', { min: 0 }), y: { grid: { display: false }, ticks: { autoSkip: false } } },
      plugins: { tooltip: { callbacks: { label } } },
    },
  }
}

function drawMarks(marks) {
  return ({ ctx, chartArea, scales }) => {
    ctx.save()
    ctx.strokeStyle = ctx.fillStyle = '#b3261e'
    ctx.font = '12px ' + Chart.defaults.font.family
    ctx.setLineDash([4, 3])
    ctx.textAlign = 'left'
    const rowEnds = []
    for (const mark of marks) {
      const x = scales.x.getPixelForValue(mark.at)
      ctx.beginPath()
      ctx.moveTo(x, chartArea.top)
      ctx.lineTo(x, chartArea.bottom)
      ctx.stroke()
      const { width } = ctx.measureText(mark.label)
      const left = x + 8 + width < chartArea.right ? x + 5 : x - 5 - width
      // The first row with room, so that labels of close events do not overprint.
      let row = 0
      while (rowEnds[row] > left) row++
      rowEnds[row] = left + width + 8
      ctx.fillText(mark.label, left, chartArea.top + 14 * (row + 1))
    }
    ctx.restore()
  }
}

function line({ series, marks }, key, y) {
  const dots = key === 'latency'
  return {
    type: 'line',
    data: {
      datasets: series.map(({ label, points }, index) => ({
        label,
        data: points.map((point) => ({ x: point.at, y: point[key] })),
        borderColor: colour(index),
        backgroundColor: colour(index),
        borderWidth: 1.5,
        pointRadius: dots ? 1.5 : 0,
      })),
    },
    options: {
      interaction: { mode: 'nearest', intersect: false },
      // Equal margins keep the two charts' clocks in line.
      layout: { autoPadding: false, padding: { right: 8 } },
      scales: { x: axis('seconds', { type: 'linear', bounds: 'data', ticks: { includeBounds: false } }), y: { ...y, afterFit: (scale) => { scale.width = 72 } } },
    },
    plugins: [{ id: 'marks', afterDatasetsDraw: drawMarks(marks) }],
  }
}

const powersOfTen = { callback: (value) => (Number.isInteger(Math.log10(value)) ? value.toLocaleString('en') : null) }
for (const { figure, data } of figures) {
  const [first, second] = figure.querySelectorAll('canvas')
  if (second) {
    new Chart(first, line(data, 'perSecond', axis(data.axes.perSecond, { min: 0 })))
    new Chart(second, line(data, 'latency', axis(data.axes.latency, { type: 'logarithmic', ticks: powersOfTen })))
  } else {
    first.parentElement.style.height = 100 + 30 * data.length + 'px'
    new Chart(first, bars(data))
  }
}
`
