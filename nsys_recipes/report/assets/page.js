// Draws each figure of the page's JSON into the element that has its number.
const figures = JSON.parse(document.getElementById("figures").textContent);

for (const [number, figure] of figures.entries()) {
  // The toolbar would cover a figure's own buttons, and a pie cannot be zoomed.
  const hasButtons = Boolean(figure.layout.updatemenus);
  const isPie = figure.data[0]?.type === "pie";
  Plotly.newPlot(`figure-${number}`, figure.data, figure.layout, {
    responsive: true,
    displaylogo: false,
    modeBarButtons: [["zoom2d", "pan2d", "resetScale2d", "toImage"]],
    displayModeBar: hasButtons || isPie ? false : "hover",
  });
}
