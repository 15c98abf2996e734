import { afterAll, beforeAll, expect, onTestFinished } from "vitest";
import { AXE_SOURCE, chromium } from "../../clients/browser.js";
import { findProgram } from "./programs.js";

/** Call at the top of a test file. Returns a function that opens pages in the system's Chromium, each closed after its test. */
export function browserPages(flags = []) {
  let browser;
  beforeAll(async () => {
    browser = await chromium.launch({ executablePath: findProgram("chromium"), args: flags });
  });
  afterAll(() => browser?.close());

  return async (url, { beforeLoad, key, ...options } = {}) => {
    const context = await browser.newContext({ permissions: ["clipboard-read", "clipboard-write"], ...options });
    context.setDefaultTimeout(120_000);
    const faults = [];
    context.on("weberror", (failure) => faults.push(failure.error().message));
    context.on("console", (message) => /Content Security Policy/.test(message.text()) && faults.push(message.text()));
    onTestFinished(async () => {
      await context.close();
      expect(faults).toEqual([]);
    });
    if (beforeLoad) await context.addInitScript(beforeLoad);
    // A new page is blank at first, and has no storage.
    if (key)
      await context.addInitScript((given) => location.host && sessionStorage.setItem("pilotlight.key", given), key);
    const page = await context.newPage();
    await page.goto(url);
    return page;
  };
}

export const PHONE = { viewport: { width: 360, height: 700 }, hasTouch: true, isMobile: true };

export const pickerOf = (page) => page.getByRole("combobox", { name: "Model", exact: true });

export const button = (scope, name) => scope.getByRole("button", { name, exact: true });

/** Presses Tab, or Shift+Tab, until the element has the focus. */
export async function tabTo(locator, key = "Tab") {
  await locator.waitFor();
  for (let presses = 0; !(await locator.evaluate((element) => element.matches(":focus"))); presses++) {
    expect(presses, `Tab never reaches ${locator}`).toBeLessThan(100);
    await locator.page().keyboard.press(key);
  }
}

/** What axe finds serious or critical in the page as it stands, each as its rule and its element. */
export async function axeViolations(page) {
  if (!(await page.evaluate(() => "axe" in window))) await page.evaluate(AXE_SOURCE);
  const violations = await page.evaluate(async () => {
    // A colour that is still changing would be measured halfway.
    for (const animation of document.getAnimations()) if (animation instanceof CSSTransition) animation.finish();
    return (await window.axe.run({ resultTypes: ["violations"], preload: false })).violations;
  });
  return violations
    .filter(({ impact }) => ["serious", "critical"].includes(impact))
    .flatMap(({ id, nodes }) => nodes.map(({ html }) => `${id}: ${html}`));
}

export async function showTab(page, name) {
  await page.getByRole("link", { name, exact: true }).click();
  return waitForVisible(page.getByRole("region", { name, exact: true }));
}

/** Fills the shown tab's fields by their labels, and sends the prompt with the keyboard. */
export async function send(page, prompt, fields = {}) {
  const tab = page.getByRole("region");
  for (const [label, value] of Object.entries(fields)) await tab.getByLabel(label, { exact: true }).fill(`${value}`);
  await tab.getByLabel(/^(Message|Prompt|Query)$/).fill(prompt);
  await page.keyboard.press("Enter");
}

/** Waits for something on the page. If the page reports a failure first, this throws its message. */
export async function waitForVisible(locator) {
  const failure = locator.page().getByRole("alert");
  await locator.or(failure).first().waitFor();
  expect(await failure.allTextContents()).toEqual([]);
  return locator;
}
