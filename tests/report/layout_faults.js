// Lists text that is too small, sticks out or overlaps, and pictures that lack a label.
() => {
  for (const details of document.querySelectorAll("details")) details.open = true;
  const faults = [];
  const boxes = [];
  const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  for (let node; (node = walker.nextNode()); ) {
    const [text, parent] = [node.data.trim(), node.parentElement];
    if (!text || !parent.checkVisibility() || parent.closest("svg")) continue;
    if (parseFloat(getComputedStyle(parent).fontSize) < 11) faults.push(`small: ${text}`);
    // On a phone, the months that are swiped out of view lie beside the card.
    const frame = (parent.closest("article, .month, .card") ?? document.body).getBoundingClientRect();
    const range = document.createRange();
    range.selectNode(node);
    for (const { left, right, top, bottom, height } of range.getClientRects()) {
      if (left < frame.left || right > frame.right) faults.push(`sticks out: ${text}`);
      // A line's box is taller than its letters.
      boxes.push({ text, left, right, top: top + height / 5, bottom: bottom - height / 5 });
    }
  }
  boxes.sort((a, b) => a.top - b.top);
  boxes.forEach((a, n) => {
    for (let b; (b = boxes[++n]) && b.top < a.bottom; ) {
      const shared = Math.min(a.right, b.right) - Math.max(a.left, b.left);
      if (shared > 0.5) faults.push(`overlap: ${a.text} | ${b.text}`);
    }
  });
  for (const plot of document.querySelectorAll(".plot:not(.tiny)")) {
    const count = (selector) => plot.querySelectorAll(selector).length;
    const isLabelled = plot.querySelector(".unit").innerText && count(".tick") > 1 && count(".rule") > 1;
    if (!isLabelled || !count("path, .bar")) faults.push(`unlabelled or empty: ${plot.ariaLabel}`);
  }
  if (document.documentElement.scrollWidth > innerWidth) faults.push("scrolls sideways");
  return faults;
}
