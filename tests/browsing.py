"""Find things on a page in a browser."""


def section(page, title):
    return page.locator(f"section:has(h3:text-is('{title}'))")
