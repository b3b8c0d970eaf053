// Draws a study's series with Chart.js. Text from the data reaches the page only as textContent.
"use strict";

const COLOURS = ["#d55e00", "#0072b2", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"];
const MARKERS = ["circle", "rect", "triangle", "rectRot", "star", "crossRot"];
const BAND_OPACITY = "14";  // in hexadecimal, after a colour
const UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];

const count = value => value.toLocaleString("en-US");
const seconds = value => `${Number((value / 1e6).toPrecision(3))} s`;
const ranks = point => point.job.nodes * point.job.ranks_per_node;
const distinct = values => [...new Set(values)];
const range = (plan, key, text) => distinct([plan[`least_${key}`], plan[`most_${key}`]]).map(text).join(" to ");

function bytes(value) {
    const unit = Math.min(Math.floor(Math.log2(Math.max(value, 1)) / 10), UNITS.length - 1);
    return `${Number((value / 1024 ** unit).toPrecision(4))} ${UNITS[unit]}`;
}

const PLOTS = [
    {key: "send_qps", title: "Queue pairs per rank", text: count, base: 10},
    {key: "pinned_bytes", title: "Pinned memory per rank", text: bytes, base: 2, banded: true},
    {key: "host_bytes", title: "Host memory per rank (estimate for mlx5)", text: bytes, base: 4, banded: true,
     yardstick: true},
    {key: "traffic_microseconds", title: "Time of the traffic", text: seconds, base: 10, timed: true},
];

const COLUMNS = [
    ["Ranks", point => count(ranks(point))],
    ["Queue pairs", point => count(point.measured.send_qps)],
    ["Planned", point => range(point.predicted, "send_qps", count)],
    ["Pinned", point => bytes(point.measured.pinned_bytes)],
    ["Planned", point => range(point.predicted, "pinned_bytes", bytes)],
    ["Unpinned", point => bytes(point.measured.unpinned_bytes)],
    ["Unexpected", point => bytes(point.measured.unexpected_bytes)],
    ["Connections made", point => count(point.measured.connections)],
    ["Evictions", point => count(point.measured.evictions)],
    ["Checked messages", point => count(point.measured.checked_messages)],
    ["Time", point => seconds(point.measured.traffic_microseconds)],
    ["Host", point => point.host],
];

function add(parent, tag, text = "", className = "") {
    const element = parent.appendChild(document.createElement(tag));
    element.textContent = text;
    element.className = className;
    return element;
}

function axis(title, base, text) {
    const exponent = value => Math.log(value) / Math.log(base);
    return {
        type: "logarithmic",
        title: {display: title !== "", text: title},
        afterBuildTicks(scale) {
            const {min, max} = scale.getMinMax(true);
            if (!(min > 0 && max >= min)) {
                return;
            }
            scale.min = base ** Math.floor(exponent(min) + 1e-9);
            scale.max = Math.max(base ** Math.ceil(exponent(max) - 1e-9), scale.min * base);
            scale.ticks = [];
            for (let value = scale.min; value <= scale.max * 1.001; value *= base) {
                scale.ticks.push({value});
            }
        },
        ticks: {callback: text, maxRotation: 0},
    };
}

function datasets(group, plot) {
    const drawn = values => values.filter(value => value.y > 0);
    const curve = (plan, key = plot.key) => drawn(plan.map(size => ({x: size.ranks, y: size[key]})));
    const sets = group.flatMap((series, index) => {
        const colour = COLOURS[index % COLOURS.length];
        const style = {borderColor: colour, backgroundColor: colour, pointStyle: MARKERS[index % MARKERS.length]};
        const measured = drawn(series.points.map(point => ({x: ranks(point), y: point.measured[plot.key]})));
        const line = (name, key) => ({...style, label: `${series.name} (${name})`, data: curve(series.plan, key),
                                      showLine: true, pointRadius: 0, borderWidth: 1.5, unlisted: true, order: 1});
        const band = () => [
            line("plan, at least", `least_${plot.key}`),
            {...line("plan, at most", `most_${plot.key}`), fill: "-1", backgroundColor: colour + BAND_OPACITY},
        ];
        return [
            // Later series lie underneath, and are larger so that they show where points coincide.
            {...style, label: series.name, data: measured, pointRadius: Math.min(3 + 2 * index, 11), clip: false},
            ...(plot.banded ? band() : [line("plan", plot.key)]),
        ];
    });
    if (plot.yardstick) {
        sets.push({label: "rc without an SRQ (estimate)", data: curve(group[0].private_queues), showLine: true,
                   pointRadius: 0, pointStyle: "line", borderColor: "#777", borderWidth: 1.5, borderDash: [6, 4]});
    }
    return sets;
}

function draw(parent, group, plot, software) {
    const title = plot.title + (plot.timed && software ? " (software adapter, not a network)" : "");
    const canvas = add(add(parent, "div", "", "plot"), "canvas", title);
    const listed = (item, data) => !data.datasets[item.datasetIndex].unlisted;
    const tooltip = item => `${item.dataset.label}: ${plot.text(item.parsed.y)} at ${count(item.parsed.x)} ranks`;
    new Chart(canvas, {
        type: "scatter",
        data: {datasets: datasets(group, plot)},
        options: {
            animation: false,
            maintainAspectRatio: false,
            interaction: {mode: "nearest", intersect: false},
            scales: {x: axis("Ranks", 4, count), y: axis("", plot.base, plot.text)},
            plugins: {
                title: {display: true, text: title, font: {size: 15}},
                legend: {position: "bottom", onClick: null, labels: {usePointStyle: true, filter: listed}},
                tooltip: {callbacks: {label: tooltip}},
            },
        },
    });
}

function tabulate(parent, group) {
    const table = add(parent, "table");
    const heading = add(table, "tr");
    ["Link", ...COLUMNS.map(([name]) => name)].forEach(name => add(heading, "th", name));
    for (const series of group) {
        for (const point of series.points) {
            const row = add(table, "tr");
            [series.name, ...COLUMNS.map(([, text]) => text(point))].forEach(text => add(row, "td", text));
        }
    }
}

// Series with the same caption share their plots.
function caption({points: [{job, label, launched}]}) {
    return `${label === "" ? "" : label + ": "}${job.ranks_per_node} ranks a node, ` +
        `${launched ? "through a launcher" : "on pretend nodes"}` +
        `${job.paced ? ", paced so that no pool grew" : ""}; ${job.messages} messages of ` +
        `${bytes(job.message_bytes)} to each peer; budgets of ${bytes(job.pinned_budget)} pinned and ` +
        `${bytes(job.unexpected_budget)} unexpected.`;
}

function section(group) {
    const points = group.flatMap(series => series.points);
    const ports = distinct(points.map(point => point.port)).join(", ");
    add(document.body, "h2", points[0].job.pattern);
    add(document.body, "p", `${caption(group[0])} Port: ${ports || "none"}.`);
    const hasPlots = typeof Chart !== "undefined";
    if (hasPlots) {
        const plots = add(document.body, "div", "", "plots");
        PLOTS.forEach(plot => draw(plots, group, plot, points.some(point => point.software)));
    } else {
        add(document.body, "p", "There are no plots, because trunkline was built without Chart.js.");
    }
    const details = add(document.body, "details");
    details.open = !hasPlots;
    add(details, "summary", `The ${points.length} measured points`);
    tabulate(details, group);
}

const allSeries = JSON.parse(document.getElementById("data").textContent);
const groupOf = series => series.points[0].job.pattern + caption(series);
for (const group of distinct(allSeries.map(groupOf))) {
    section(allSeries.filter(series => groupOf(series) === group));
}
