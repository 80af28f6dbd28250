import httpx
import pytest
from helpers import file_server
from playwright.sync_api import expect
from servers import ADMIN_KEY, SITE_KEY, ids_of

NASTY = '<script>alert(1)</script> "æøå" 北京'


@pytest.fixture
def server(serve, models):
    server = serve(models("live"))
    plain = [{"id": f"a{n}", "title": f"Story number {n}", "category": "news"} for n in range(15)]
    server.publish({"id": "nasty", "title": NASTY, "category": "<b>x"}, *plain)
    return server


def sign_in(page, server, key=ADMIN_KEY):
    """By keyboard alone."""
    page.goto(f"{server.base_url}/console")
    expect(page.get_by_label("Your name")).to_be_focused()
    page.keyboard.type("Night desk")
    page.keyboard.press("Tab")
    page.keyboard.type(key)
    with page.expect_navigation():
        page.keyboard.press("Enter")


def go(page, name):
    page.get_by_role("navigation").get_by_role("link", name=name).click()


def test_an_editor_pins_blocks_undoes_and_previews(page, server):
    sign_in(page, server, SITE_KEY)
    expect(page.get_by_role("alert")).to_contain_text("not the admin key")
    sign_in(page, server)

    def on_the_article(button):
        go(page, "Articles")
        page.get_by_label("Title, section or id").fill("ÆØÅ")
        page.keyboard.press("Enter")
        page.wait_for_url("**q=*")
        page.get_by_label("The place to pin to").fill("2")
        page.get_by_role("button", name=button).click()

    on_the_article("Pin")
    expect(page.locator("#active")).to_contain_text(f"Pin “{NASTY}” to place 2")
    go(page, "Preview")
    expect(page.locator("#list")).to_contain_text(f"2. {NASTY}")
    on_the_article("Block")
    page.goto(f"{server.base_url}/console/preview?article=nasty")
    expect(page.locator("#why")).to_contain_text("rule blocks it")
    assert "nasty" not in server.ids(k=99)
    go(page, "Rules")
    page.get_by_role("button", name="Undo").first.click()
    expect(page.locator("#log")).to_contain_text("Undone by Night desk")
    assert server.ids()[1] == "nasty"
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_role("heading")).to_have_text("Sign in")


def test_why_this_and_why_not_this(page, server):
    server.report("u", "a1")
    answer = server.recommend(user="u")
    unread = [f"a{n}" for n in range(2, 15)]
    missing = next(id for id in unread if id not in ids_of(answer))
    sign_in(page, server)
    go(page, "Requests")
    page.get_by_role("link", name=answer["request_id"]).click()
    expect(page.locator("main")).to_contain_text("Like “Story number 1”, which the reader read.")
    for article, reason in ("a1", "has read it"), ("nothing", "no article"), (missing, "place"):
        page.goto(f"{server.base_url}/console/preview?user=u&article={article}")
        expect(page.locator("#why")).to_contain_text(reason)
    expect(page.locator("main")).to_contain_text("Part in the score")


def test_a_flight_is_started_read_and_promoted(page, server):
    sign_in(page, server)
    go(page, "Flights")
    page.get_by_label("Name").fill("spring")
    page.get_by_role("button", name="Start").click()
    expect(page.locator("#verdict")).to_contain_text("too early")
    for n in range(150):
        server.recommend(user=f"u{n}")
        server.report(f"u{n}", f"a{n % 9}")
        if n % 2:
            server.report(f"u{n}", "a14")
    page.reload()
    expect(page.locator("#verdict")).to_contain_text("no clear difference")
    expect(page.get_by_role("img", name="The gain of treatment")).to_be_visible()
    page.get_by_role("button", name="promote control").click()
    assert server.recommend()["model"] == "trending"


def test_every_page_fits_a_phone_and_works_by_keyboard(page, server):
    server.start_flight("f", "trending", "live")
    server.rule("pin", article="nasty", position=1)
    server.report("u", "nasty", type="impression")
    request = server.recommend(user="u")["request_id"]
    sign_in(page, server)
    page.set_viewport_size({"width": 375, "height": 700})
    for path in (
        "",
        "/articles?q=alert",
        "/rules",
        "/preview?article=a1",
        f"/requests?id={request}",
        "/flights",
        "/flights/f",
    ):
        assert page.goto(f"{server.base_url}/console{path}").ok
        assert page.evaluate("document.documentElement.scrollWidth") <= 375, path
        controls = page.locator("a, button, select, input:not([type=hidden])")
        reached = set()
        for _ in range(controls.count() + 3):
            page.keyboard.press("Tab")
            reached.add(controls.evaluate_all("all => all.indexOf(document.activeElement)"))
        assert reached >= set(range(controls.count())), path
        assert controls.evaluate_all(
            "all => all.every(x => x.innerText || x.labels.length || x.ariaLabel)"
        )


def test_forms_cant_be_posted_from_another_site(page, server):
    sign_in(page, server)
    token = page.locator("[name=token]").first.input_value()
    target = f"{server.base_url}/console/rules"
    form = (
        f"<!doctype html><link rel=icon href=data:,><form method=post action={target}>"
        f"<input name=token value={token}><button name=kind value=one_per_story>Go"
    )
    # Another port is the same site, so the cookie is sent.
    with file_server({"/": form.encode()}) as elsewhere:
        page.goto(elsewhere)
        page.get_by_role("button").click()
    expect(page.get_by_role("alert")).to_contain_text("another site")

    cookies = {cookie["name"]: cookie["value"] for cookie in page.context.cookies()}
    without_token = httpx.post(target, data={"kind": "one_per_story"}, cookies=cookies)
    assert without_token.status_code == 403
    prolonged = {name: "9" + value for name, value in cookies.items()}
    assert httpx.get(target, cookies=prolonged).status_code == 401
    assert server.call("GET", "/v1/rules") == []
