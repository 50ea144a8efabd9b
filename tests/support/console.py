"""A browser's tab on the console, and what every page of it must be like."""

from pathlib import Path

from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from harness.browser import PHONE

expect.set_options(timeout=30_000)
_AXE = Axe().axe_script
_LAYOUT_FAULTS = Path(__file__).with_name("layout_faults.js").read_text()


class Tab:
    def __init__(self, browser, url):
        self.page, self.url, self.faults = browser.new_page(), url, []
        self.is_chromium = browser.browser_type.name == "chromium"
        self.page.on("pageerror", lambda error: self.faults.append(error))
        self.page.on("dialog", lambda dialog: self.faults.append(dialog))
        self.page.on("console", self._note)
        self.find, self.press = self.page.locator, self.page.keyboard.press

    def _note(self, line):
        # The browser logs each answer that is a refusal, and some tests ask for those.
        if line.type == "error" and "Failed to load resource" not in line.text:
            self.faults.append(line.text)

    def open(self, path="", size=None):
        if size:
            self.page.set_viewport_size(size)
        self.page.goto(f"{self.url}/{path}")
        expect(self.find("#status")).to_have_text("Live")

    def follow(self, path):
        """As a link does, with no new load."""
        self.page.evaluate(
            """(href) => {
              const link = Object.assign(document.createElement("a"), { href });
              document.body.append(link);
              link.click();
              link.remove();
            }""",
            f"{self.url}/{path}",
        )

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def link(self, name):
        return self.page.get_by_role("link", name=name, exact=True)

    def sign_in(self, token):
        self.find("header").get_by_role("button", name="Sign in").click()
        self.page.get_by_label("paste a token").fill(token)
        self.button("Use this token").click()
        expect(self.button("Sign out")).to_be_visible()

    def assert_shows(self, texts):
        for selector, text in texts.items():
            expect(self.find(selector)).to_contain_text(text)

    def assert_whole(self):
        """Nothing is wider than the screen, hidden, squeezed or, on a phone, hard to tap."""
        least_height = 40 * (self.page.viewport_size == PHONE)
        self.page.wait_for_function("() => !document.querySelector('[aria-busy=true]')")
        self.page.evaluate("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")
        assert self.page.evaluate(_LAYOUT_FAULTS, least_height) == [], self.page.url

    def serious_findings(self):
        if not self.page.evaluate("'axe' in window"):
            self.page.evaluate(f"() => {{ {_AXE} }}")
        return self.page.evaluate(
            """async () => (await axe.run({ resultTypes: ["violations"], preload: false }))
              .violations.filter(({ impact }) => ["serious", "critical"].includes(impact))
              .map(({ id, nodes }) => `${id}: ${nodes[0].html}`)"""
        )

    def assert_accessible(self):
        assert self.serious_findings() == [], self.page.url

    def fetched_elsewhere(self):
        names = self.page.evaluate("performance.getEntriesByType('resource').map((e) => e.name)")
        return [name for name in names if not name.startswith(f"{self.url}/")]
