"""`icebrew serve`: its pages in Chromium, and its API and guards over HTTP."""

import csv
import http.client
import io
import json
import shutil

import pytest
from conftest import Project
from playwright.sync_api import expect, sync_playwright

MARKUP = '<img src=x onerror="document.title=1">'
TOKEN = "sixteen-letters-or-more"
SALT = "salt-from-the-environment"
MORE = f"""
actions.ordered_v1 {{ description = {json.dumps(MARKUP)}, owner = "checkout team" }}
actions.searched_v2 = ${{actions.searched_v1}} {{ where = "hits >= 0" }}
dags.broken {{ schedule = "@daily", tasks.try.bash = "echo the reason; false" }}
"""


class Server:
    def __init__(self, project, *arguments, **variables):
        self.process = project.start("serve", "--port", "0", *arguments, **variables)
        line = self.process.stderr.readline()
        assert line.startswith("Serving http://127.0.0.1:"), line
        self.url = line.split()[-1]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        assert self.process.wait(20) == 0

    def call(self, path, body=None, status=200, **headers):
        connection = http.client.HTTPConnection(self.url.removeprefix("http://"), timeout=120)
        headers = {"content-type": "application/json"} | {
            name.replace("_", "-"): text for name, text in headers.items()
        }
        if not isinstance(body, bytes | None):
            body = json.dumps(body)
        connection.request("GET" if body is None else "POST", path, body, headers)
        answer = connection.getresponse()
        text = answer.read().decode()
        assert answer.status == status, text
        return json.loads(text) if answer.headers["content-type"] == "application/json" else text


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """Its last day has an order with a negative price, and a search that is markup and a formula."""
    project = Project(tmp_path_factory.mktemp("shop"))
    project.call("init", ".", "--events", "1000", "--days", "3", "--from", "2026-03-01")
    project.add(MORE)
    common = {"sent_at": 1772539200000, "internal": False, "visitor": {"device": "d"}}
    order = {"order": 2**62 + 1, "items": [{"sku": MARKUP, "price": -5, "slot": 0}]}
    events = [
        common | {"id": "a", "type": "ordered", "details": order},
        common | {"id": "b", "type": "searched", "details": {"text": "=1+cmd|' /C x'!A0", "hits": 1}},
        common | {"id": "c", "type": MARKUP},
    ]
    project.write("raw/2026-03-03/more.jsonl", "\n".join(map(json.dumps, events)))
    project.run(code=1)
    project.write("labels.csv", "sku,ts\na,2026-03-03 10:00\n")
    project.call(
        "features", "join", "labels.csv", "--time", "ts", "--use", "sku_interest_v1", "-o", project.folder / "set.csv"
    )
    project.call("dag", "run", "broken", "--to", "2026-03-01", code=1)
    return project


@pytest.fixture(scope="module")
def server(shop):
    with Server(shop) as server:
        yield server


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium") or "chromium")


@pytest.fixture
def page(browser):
    page, faults = browser.new_page(), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on(
        "request",
        lambda request: request.url.removeprefix("blob:").startswith("http://127.0.0.1:") or faults.append(request),
    )
    page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
    expect.set_options(timeout=20_000)
    yield page
    assert not faults
    assert page.locator("main img").count() == 0
    page.close()


def click(page, name, role="link"):
    page.get_by_role(role, name=name, exact=True).first.click()


def card(page, title):
    return page.locator("section", has=page.get_by_role("heading", name=title))


def test_search_leads_to_a_table_its_versions_its_storage_and_a_parser(server, page):
    page.goto(server.url)
    expect(page.locator("main")).to_contain_text(MARKUP)
    page.get_by_label("Search").fill("SEARCHED_v2 hits")
    expect(page.locator("tbody tr")).to_have_count(1)
    click(page, "hits")
    expect(page.locator("tr.chosen")).to_contain_text("details.hits")
    expect(card(page, "Sample rows").locator("tbody tr")).to_have_count(20)
    with page.expect_download() as download:
        click(page, "Download CSV", "button")
    assert "'=1+cmd|' /C x'!A0" in [
        row["text"] for row in csv.DictReader(io.StringIO(download.value.path().read_text()))
    ]
    click(page, "Definition")
    expect(card(page, "Versions").locator("del, ins")).to_have_text(["hits > 0", "hits >= 0"])
    click(page, "Storage")
    expect(page.locator(".graph .kind").first).to_contain_text("metadata file")
    expect(card(page, "Health")).to_contain_text("No upkeep is due")
    click(page, "Overview")
    click(page, "hits_v1")
    expect(card(page, "Used by").locator("td:first-child")).to_have_text(["actions.searched_v1", "actions.searched_v2"])


def test_lineage_goes_from_a_json_path_to_a_training_set(server, page):
    page.goto(f"{server.url}/#/lineage")
    expect(page.locator(".graph .bad .name")).to_have_text(["ordered_v1"])
    page.locator("[data-id='table:actions.list_clicked_v1']").click()
    click(page, "sku")
    page.locator("[data-id='path:details.items[*].sku']").click()
    expect(page.locator(".graph .focus .name")).to_have_text("details.items[*].sku")
    expect(page.locator("[data-id='column:features.sku_interest_v1:sku']")).to_be_visible()
    expect(card(page, "would affect")).to_contain_text("labels.csv")
    expect(card(page, "would affect")).not_to_contain_text("searched")


def test_a_failing_check_shows_its_bound_its_rows_and_its_day(server, page):
    page.goto(server.url)
    click(page, "Quality")
    click(page, "orders")
    plot = page.get_by_role("img", name="compliance(price > 0)")
    expect(plot.locator("circle")).to_have_count(3)
    expect(plot.locator("circle.bad")).to_contain_text("2026-03-03")
    expect(card(page, "1 failure")).to_contain_text(MARKUP)
    expect(card(page, "1 failure")).to_contain_text(str(2**62 + 1))
    click(page, "Runs")
    click(page, "actions.ordered_v1 on 2026-03-03: held back", "button")
    expect(page.locator(".notice.bad")).to_contain_text("must be = 1")
    click(page, "broken")
    expect(page.locator("pre")).to_contain_text("the reason")
    page.goto(f"{server.url}/#/sources/app")
    expect(card(page, "Rows by action").locator("tr", has_text="ordered_v1")).to_contain_text("not published")
    expect(card(page, "with no action")).to_contain_text(MARKUP)


def test_an_event_is_defined_in_the_browser_and_then_builds(project, page):
    project.call("init", ".", "--events", "1000", "--days", "1", "--clean")
    events = [json.loads(line) for file in project.folder.glob("raw/*/*") for line in file.read_text().splitlines()]
    banners = [event for event in events if event["type"] == "banner_shown" and not event["internal"]]
    with Server(project) as server:
        page.goto(f"{server.url}/#/events")
        page.locator("tr", has_text="banner_shown").get_by_role("link", name="Define").click()
        page.get_by_label("Take screen.name").check()
        page.get_by_label("Column for screen.name").fill("banner")
        page.get_by_label("Type of screen.name").select_option("long")
        click(page, "Rejects", "button")
        expect(card(page, "Preview")).to_contain_text("is not a long")
        page.get_by_label("Type of screen.name").select_option("string")
        expect(card(page, "Preview")).to_contain_text("Nothing is rejected")
        page.get_by_label("Description").fill("${HOME}")
        assert not (project.folder / "warehouse").exists()
        click(page, "Save for review", "button")
        expect(page.locator(".notice.good")).to_contain_text("definitions/banner_shown_v1.conf")
        expect(page.locator(".heading")).to_contain_text("${HOME}")
        expect(page.get_by_role("link", name="Edit")).to_be_visible()

        project.run("actions.banner_shown_v1")
        expected = {(event["id"], event["screen"]["name"]) for event in banners}
        assert sorted(project.sql("SELECT id, banner FROM actions.banner_shown_v1")) == sorted(expected)
        assert (
            "is built"
            in server.call("/api/actions/banner_shown_v1/draft", status=409, cache_control="no-cache")["error"]
        )
        page.reload()
        click(page, "New version")
        expect(page.get_by_label("Name", exact=True)).to_have_value("banner_shown_v2")
        click(page, "Save for review", "button")
        expect(page.locator("h1")).to_have_text("actions.banner_shown_v2")
        page.on("dialog", lambda dialog: dialog.accept())
        click(page, "Retire", "button")
        expect(page.locator(".heading .chip")).to_have_text("retired")


def test_every_page_of_an_empty_project_fits_a_phone_behind_a_token(project, page):
    project.write("icebrew.conf", "name = new")
    page.set_viewport_size({"width": 360, "height": 700})
    with Server(project, ICEBREW_TOKEN=TOKEN) as server:
        page.goto(server.url)
        for token in ("wrong", TOKEN):
            page.get_by_label("Token").fill(token)
            click(page, "Sign in", "button")
            expect(page.locator("main")).to_contain_text(
                "No tables here yet" if token == TOKEN else "That token is wrong"
            )
        for section in ("Lineage", "Quality", "Runs", "Events"):
            click(page, section)
            expect(page.locator("h1")).to_have_text(section)
            expect(page.locator(".empty").first).to_be_visible()
            assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert [file.name for file in project.folder.iterdir()] == ["icebrew.conf"]


def test_other_sites_and_hosts_are_refused(server, shop):
    retire = "/api/actions/searched_v1/retire"
    server.call("/api/tables", status=403, host="shop.example")
    server.call("/", status=403, host="localhost.shop.example")
    server.call("/api/tables", status=403, sec_fetch_site="same-site")
    for origin in ("http://shop.example", "null", "http://127.0.0.1:1"):
        server.call(retire, {}, status=403, origin=origin)
    server.call(retire, {}, status=415, content_type="text/plain")
    assert "GET" in server.call(retire, status=405)["error"]
    for path in ("/../icebrew.conf", "/api/tables/..%2Ficebrew.conf/rows", "/api/tables/labels.csv/rows"):
        server.call(path, status=404)
    assert "limit" in server.call("/api/tables/actions.searched_v1/rows?limit=10001", status=400)["error"]
    assert not (shop.folder / "definitions").exists()


def test_a_token_guards_all_data_and_is_needed_beyond_loopback(shop):
    assert "needs a token" in shop.call("serve", "--json", "--host", "0.0.0.0", code=2)
    with Server(shop, "--read-only", "--allow-host", "catalog.example", ICEBREW_TOKEN=TOKEN) as server:
        for path in ("/api/tables", "/metrics"):
            server.call(path, status=401)
            server.call(path, status=401, authorization=f"Bearer {TOKEN}x")
        own = {"authorization": f"Bearer {TOKEN}", "host": "catalog.example", "origin": "https://catalog.example"}
        metrics = server.call("/metrics", **own)
        assert 'icebrew_table_failing{table="actions.ordered_v1"} 1' in metrics and "icebrew_check_passed" in metrics
        assert "read-only" in server.call("/api/actions/searched_v1/retire", {}, status=403, **own)["error"]
        assert server.call("/health") == {"status": "ok"}


def test_no_answer_has_the_environment_or_another_file(project):
    project.call("init", ".", "--events", "200", "--days", "1")
    project.write("hash.conf", """parsers.hash_v1 { path = id, type = string, sql = "md5(value || '"${SALT}"')" }""")
    project.add('include "hash.conf"')
    project.add("actions.searched_v1.columns.hash = hash_v1\nactions.searched_v2 = ${actions.cart_added_v1}")
    project.write("secret.csv", f"a\n{SALT}\n")
    with Server(project, SALT=SALT) as server:
        paths = ["/api/parsers", "/api/tables/actions.searched_v1", "/api/sources/app/attributes?type=searched"]
        answers = [server.call(path) for path in paths]
        assert "${SALT}" in str(answers[0])
        draft = answers[-1]["draft"]
        for sql, status in [
            ("'${SALT}'", 200),
            ("(SELECT a FROM 'secret.csv')", 400),
            ("@SALT", 400),
            ("1" + "+1" * 1990, 200),
        ]:
            parsers = {"x_v1": {"path": "id", "type": "string", "sql": sql}}
            answers.append(
                server.call(
                    "/api/preview", draft | {"parsers": parsers, "columns": draft["columns"] | {"x": "x_v1"}}, status
                )
            )
        assert SALT not in str(answers)


def test_answers_follow_the_files_and_a_broken_project_is_an_error(project):
    project.write("icebrew.conf", "name = first")
    with Server(project) as server:
        project.write("icebrew.conf", "nam = second")
        assert "icebrew.conf:1" in server.call("/api/project", status=503, cache_control="no-cache")["error"]
        assert server.call("/api/project", cache_control="max-stale")["name"] == "first"
        project.write("icebrew.conf", "name = third")
        assert server.call("/api/project", cache_control="no-cache")["name"] == "third"


def test_online_features_come_in_batches_in_order(project, start_redis):
    project.write("icebrew.conf", f'online.url = "redis://127.0.0.1:{start_redis()[0]}"')
    project.write("rows.csv", f"id,country,timestamp,score\n1,de,2026-03-01,0.5\n{2**62 + 1},fr,2026-03-02,2\n")
    project.call("features", "write", "user_v1", "rows.csv", "--key", "id,country")
    with Server(project) as server:
        keys = [{"id": 2**62 + 1, "country": "fr"}, {"id": 1, "country": "fr"}, {"country": "de", "id": "1"}]
        assert "is not online" in server.call("/api/online/user_v1", {"keys": keys}, 404)["error"]
        project.call("features", "push", "user_v1")
        assert server.call("/api/online/user_v1", {"keys": keys})["rows"] == [
            {"status": "found", "timestamp": "2026-03-02T00:00:00Z", "features": {"score": 2}},
            {"status": "missing", "timestamp": None, "features": {"score": None}},
            {"status": "found", "timestamp": "2026-03-01T00:00:00Z", "features": {"score": 0.5}},
        ]
        assert server.call("/api/online/user_v1", {"keys": []}) == {"rows": []}
        for wrong, why in [([{"id": 1}], "`country`"), ([{"id": None}], "`id`"), (keys * 4000, "at most")]:
            assert why in server.call("/api/online/user_v1", {"keys": wrong}, 400)["error"]


def test_the_days_of_a_suite_are_days_even_if_each_has_several_results(project):
    project.add("""sources.s { path = "raw/{{ ds }}/{{ hour }}/*", every = 12h }
        parsers.at_v1 { path = at, type = timestamp }
        actions.a_v1 { source = s, time = at, columns.at = at_v1 }
        checks.c { table = actions.a_v1, constraints = [{ metric = size, min = 1 }] }""")
    slots = [(f"2026-03-0{day}", hour) for day in (1, 2, 3) for hour in ("00", "12")]
    for day, hour in slots:
        project.write(f"raw/{day}/{hour}/events.jsonl", json.dumps({"at": f"{day}T{hour}:00:00"}))
    project.run()
    with Server(project) as server:
        (series,) = server.call("/api/checks/c?days=2")["series"]
        for shown in (series["points"], server.call("/api/sources/s/days?days=2")["days"]):
            assert [each["day"] for each in shown] == [f"{day}T{hour}:00/12h" for day, hour in slots[2:]]
