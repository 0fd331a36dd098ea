// Every chart of bars reads a value out, under the pointer or by the arrow keys.
for (const plot of document.querySelectorAll(".plot[tabindex]")) {
  const bars = [...plot.querySelectorAll(".bar")];
  const read = (bar) => {
    plot.querySelector(".bar.read")?.classList.remove("read");
    bar?.classList.add("read");
    plot.querySelector("output").textContent = bar?.title ?? "";
  };
  // The nearest bar, since on a phone they are thinner than a finger.
  const point = ({ clientX }) => {
    const distance = (bar) => {
      const { left, right } = bar.getBoundingClientRect();
      return Math.abs((left + right) / 2 - clientX);
    };
    read(bars.reduce((best, bar) => (distance(bar) < distance(best) ? bar : best)));
  };
  plot.addEventListener("pointerdown", point);
  plot.addEventListener("pointermove", point);
  plot.addEventListener("pointerleave", ({ pointerType }) => pointerType === "mouse" && read());
  plot.addEventListener("focus", () => read(plot.querySelector(".bar.read") ?? bars[0]));
  plot.addEventListener("blur", () => read());
  plot.addEventListener("keydown", (event) => {
    const at = bars.indexOf(plot.querySelector(".bar.read"));
    const bar = bars[{ ArrowLeft: at - 1, ArrowRight: at + 1, Home: 0, End: bars.length - 1 }[event.key]];
    if (!bar) return;
    event.preventDefault();
    read(bar);
  });
}

const panel = document.getElementById("picked");
const year = document.getElementById("year");
const sheets = [...document.querySelectorAll(".months")];
const days = [...sheets].reverse().flatMap((sheet) => [...sheet.querySelectorAll("button")]);
const steppers = panel.querySelectorAll(".stepper button");
let picked;

// Only the picked day is a tab stop; the arrow keys reach the rest.
function pick(day) {
  picked?.classList.remove("picked");
  picked?.setAttribute("tabindex", -1);
  picked = day;
  day.classList.add("picked");
  day.tabIndex = 0;
  const sheet = day.closest(".months");
  for (const other of sheets) other.hidden = other !== sheet;
  if (year) year.selectedIndex = sheets.indexOf(sheet);
  sheet.scrollLeft = day.closest(".month").offsetLeft;

  const [date, ...lines] = day.title.split("\n");
  panel.querySelector("b").textContent = date;
  panel.querySelector("p").textContent = lines.join("\n");
  panel.style.setProperty("--c", getComputedStyle(day).getPropertyValue("--c"));
  // Not `disabled`, which would drop the keyboard's focus.
  for (const button of steppers) button.ariaDisabled = !after(button.value);
  panel.querySelector(".hours").hidden = !day.dataset.w;
  if (day.dataset.w) draw(day.dataset);
}

function draw({ w, e, u }) {
  const tokens = w.split(",");
  const watts = tokens.map((token) => parseFloat(token.replace("~", "")));
  const expected = e.split(",").map(parseFloat);
  const [oddFrom, oddTo] = (u ?? "0,0").split(",").map(Number);
  const known = [...watts, ...expected].filter(Number.isFinite);
  const [low, high] = [Math.min(0, ...known), Math.max(1, ...known)];
  const kw = (value) => (value / 1000).toFixed(2).replace("-", "−");
  const down = (value) => (100 * (high - value)) / (high - low);
  panel.querySelector(".unit").textContent = `${low ? kw(low) : "up"} to ${kw(high)} kW`;
  panel.querySelector("output").textContent = "";
  panel.querySelector(".rule").style.top = `${down(0)}%`;
  panel.querySelectorAll(".bar").forEach((bar, hour) => {
    const [value, isEstimate] = [watts[hour], tokens[hour].startsWith("~")];
    const isGap = Number.isNaN(value);
    bar.className = `bar ${isGap ? "gap" : isEstimate ? "estimated" : ""} ${value < 0 ? "below" : ""}`;
    bar.style.top = `${isGap ? 0 : down(Math.max(value, 0))}%`;
    bar.style.height = `${isGap ? 100 : down(0) - down(Math.abs(value))}%`;
    bar.title = [
      `${String(hour).padStart(2, "0")}:00`,
      isGap ? "no readings" : `${isEstimate ? "about " : ""}${kw(value)} kW`,
      ...(Number.isNaN(expected[hour]) ? [] : [`expected ${kw(expected[hour])}`]),
    ].join(", ");
  });
  const side = panel.querySelector("svg").viewBox.baseVal.width;
  const level = (value, hour) => `M${(hour * side) / 24},${(down(value) * side) / 100}h${side / 24}`;
  const levels = expected.map((value, hour) => (Number.isNaN(value) ? "" : level(value, hour)));
  panel.querySelector("path").setAttribute("d", levels.join(""));
  Object.assign(panel.querySelector(".shade").style, {
    left: `${(100 * oddFrom) / 24}%`,
    width: `${(100 * (oddTo - oddFrom)) / 24}%`,
  });
  const shown = { forecast: levels.join(""), odd: u, gap: tokens.includes(""), estimated: w.includes("~") };
  for (const [style, isShown] of Object.entries(shown)) {
    panel.querySelector(`.key li:has(.${style})`).hidden = !isShown;
  }
}

function after(count) {
  return days[days.indexOf(picked) + Number(count)];
}

// A link to a day, such as an unusual one or a gap's.
function follow(hash) {
  const day = days.find(({ id }) => `#${id}` === hash);
  if (!day) return false;
  pick(day);
  day.focus({ preventScroll: true });
  day.scrollIntoView({ block: "nearest" });
  panel.scrollIntoView({ block: "nearest" });
  return true;
}

document.addEventListener("click", (event) => {
  const { target } = event;
  if (days.includes(target)) {
    pick(target);
    panel.scrollIntoView({ block: "nearest" });
  } else if (target.matches(".stepper button")) {
    pick(after(target.value) ?? picked);
  } else if (follow(target.closest("a")?.getAttribute("href"))) {
    event.preventDefault();
  }
});
document.querySelector(".sheets").addEventListener("keydown", (event) => {
  const steps = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -7, ArrowDown: 7, PageUp: -28, PageDown: 28 };
  const day = { Home: days[0], End: days.at(-1) }[event.key] ?? after(steps[event.key]);
  if (!day || !days.includes(event.target) || event.altKey || event.metaKey) return;
  event.preventDefault();
  pick(day);
  day.focus();
});
year?.addEventListener("change", () => {
  pick(days.findLast((day) => sheets[year.selectedIndex].contains(day)));
});
// On a phone the months become a row, which must show the picked one.
new ResizeObserver(() => pick(picked)).observe(document.querySelector(".choices"));
panel.hidden = false;
follow(location.hash) || pick(days.at(-1));
