// How evenly the routers spread the tokens: by layer and step, and where it is on record, by expert.

const OF_ROUTERS = ["expert_load_max", "experts_idle", "router_entropy"];

function loadsPanel(run) {
  const layers = run.expertLoads.map(([layer]) => +layer);
  const experts = Math.max(...run.expertLoads.map(([, loads]) => loads.length));
  const shares = run.expertLoads.map(([, loads]) => loads.map((load) => load / mean(loads)));
  const trace = {
    type: "heatmap",
    y: layers,
    z: shares.map((row) => row.map((share) => share || null)),
    zmin: 0,
    zmax: Math.max(2, ...shares.map((row) => Math.max(...row))),
    colorscale: facts.heat.map((colour, i) => [i / (facts.heat.length - 1), colour]),
    colorbar: { thickness: 10, outlinewidth: 0 },
    text: run.expertLoads.map(([layer, loads]) => loads.map((load, at) => `layer ${layer}, expert ${at}: ${load} tokens`)),
    hoverinfo: "text",
  };
  const layout = {
    xaxis: { ...axis("Expert", [-0.5, experts - 0.5], false, 0), whole: true, showgrid: false },
    yaxis: { ...axis("Layer", [Math.min(...layers) - 0.5, Math.max(...layers) + 0.5], false, 0), whole: true, showgrid: false },
    plot_bgcolor: facts.zero,
  };
  return { id: run.id, title: runTitle(run), traces: [trace], layout, legend: [{ text: "grey: no token" }] };
}

function drawExperts() {
  const menu = statisticMenu().filter(([name]) => OF_ROUTERS.includes(name));
  if (!showSection("experts", menu.length)) return;
  const name = bindMenu($("#router-statistic"), "router", menu, OF_ROUTERS[0]);
  drawHeatMaps($("#router-panels"), $("#more-routers"), name);
  const counted = sorted(view.chosen).filter((run) => run.expertLoads.length);
  const about = {
    label: "Each expert's load",
    definition: "Its tokens over the mean, at the last step with details. An expert in grey got none.",
  };
  $("#load-panels").hidden = !counted.length;
  drawPanels($("#load-panels"), about, sample(counted, HEAT_MAPS_AT_FIRST).map(loadsPanel), {
    picture: { title: about.label },
  });
}
