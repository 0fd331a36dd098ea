const panel = document.getElementById("picked");
const sheets = [...document.querySelectorAll(".months")].reverse();
const days = sheets.flatMap((sheet) => [...sheet.querySelectorAll("[data-w]")]);
let picked;

function pick(day) {
  picked?.classList.remove("picked");
  picked = day;
  day.classList.add("picked");
  day.closest("details")?.setAttribute("open", "");
  const [date, ...verdict] = day.title.split("\n");
  panel.querySelector("b").textContent = date;
  panel.querySelector("p").textContent = verdict.join("\n");
  panel.style.setProperty("--c", getComputedStyle(day).getPropertyValue("--c"));
  for (const button of panel.querySelectorAll("button")) button.disabled = !neighbour(button);
  draw(day.dataset.w.split(",").map(Number));
  panel.querySelector(".plot").style.visibility = /\d/.test(day.dataset.w) ? "" : "hidden";
  panel.hidden = false;
}

function draw(watts) {
  const high = Math.max(0, ...watts);
  const low = Math.min(0, ...watts);
  const span = high - low || 1;
  const kw = (value) => (value / 1000).toFixed(2).replace("-", "−");
  const down = (value) => (100 * (high - value)) / span;
  panel.querySelector(".unit").textContent = high > low ? `${low ? kw(low) : "up"} to ${kw(high)} kW` : "";
  panel.querySelector(".rule").style.top = `${high > low ? down(0) : 100}%`;
  panel.querySelectorAll(".bar").forEach((bar, hour) => {
    const value = watts[hour] ?? 0;
    bar.classList.toggle("below", value < 0);
    bar.style.top = `${down(Math.max(value, 0))}%`;
    bar.style.height = `${(100 * Math.abs(value)) / span}%`;
  });
}

function neighbour(button) {
  return days[days.indexOf(picked) + Number(button.value)];
}

document.getElementById("calendar").addEventListener("click", ({ target }) => {
  if (target.matches("[data-w]")) {
    pick(target);
    // On a phone the panel floats over the calendar, until a tap elsewhere.
    panel.classList.add("following");
    target.scrollIntoView({ block: "nearest" });
  } else if (target.matches("button")) {
    pick(neighbour(target));
  } else {
    panel.classList.remove("following");
  }
});
pick(days.at(-1));
