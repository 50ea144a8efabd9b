// What is wrong with the page's layout, with the first few elements that show each fault.
(leastHeight) => {
  const all = (selector) => [...document.querySelectorAll(selector)].filter((each) => each.checkVisibility());
  const box = (each) => each.getBoundingClientRect(), width = document.documentElement.clientWidth;
  const isCut = (each) => getComputedStyle(each).overflowX !== "visible" && each.scrollWidth > each.clientWidth + 1;
  const lines = (each) => Math.round(box(each).height / parseFloat(getComputedStyle(each).lineHeight));
  return Object.entries({
    "too far right": all("body *").filter((each) => box(each).right > width + 1 && !each.closest(".unseen")),
    "cut short": all("body *:not(input, select, .unseen, svg *)").filter(isCut),
    "a few letters to a line": all("bdi").filter((each) => lines(each) > 1 && each.textContent.length < 5 * lines(each)),
    "too low to tap": all("button, input, select, nav a, .tile, td.title a").filter((each) => box(each).height < leastHeight),
  }).flatMap(([fault, found]) => found.slice(0, 2).map((each) => `${fault}: ${each.outerHTML.slice(0, 120)}`));
}
