"""The report page, used as a reader would use it."""

import re

import pytest
from playwright.sync_api import expect

PHONE = {"width": 420, "height": 700}
TITLE = ".detail h2"
CHOSEN = ".node[aria-current]"
also_served = pytest.mark.parametrize("site", ["file", "http"], indirect=True)


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


@pytest.mark.parametrize(
    ("rule", "launch"),
    [("attention", "npu_fusion_attention"), ("swiglu", "npu_swiglu"), ("rope", "_rotary")],
)
def test_a_remark_leads_to_the_launch_that_its_rule_made(visit, rule, launch):
    page = visit("llama", f"remarks/applied?q={rule}")
    page.get_by_role("link", name="Show in the graph").click()
    expect(page.locator(TITLE)).to_contain_text(launch)
    expect(page.locator(".detail .remark b").first).to_have_text(rule)
    expect(page.locator(".stepper")).to_contain_text(f"1 of 6 launches for {rule}")


def test_a_miss_is_listed_only_by_the_launch_that_was_refused(visit):
    page = visit("ranker", "remarks/missed")
    page.get_by_role("link", name="Show in the graph").first.click()
    expect(page.locator(TITLE)).to_contain_text("aten.cat")
    expect(page.locator(".detail .missed").first).to_be_visible()
    page.locator(".node.vendor").first.click()  # It comes from the same source line.
    expect(page.locator(".detail .remark b")).to_have_text(["grouped_matmul"])


@also_served
def test_a_row_of_the_time_chart_shows_its_source_and_leads_to_its_launches(visit):
    page = visit("llama")
    expect(page.locator(".row").first).to_contain_text("self.down_proj(")
    row = page.locator(".row", has_text="apply_rotary_pos_emb(")
    expect(row).to_have_attribute("title", re.compile(r"^transformers/models/llama/"))
    row.click()
    expect(page.locator(TITLE)).to_contain_text("_rotary")
    button(page, "Next").click()
    expect(page.locator(".stepper")).to_contain_text("2 of 6 launches")
    expect(page.locator(".node.found b")).to_have_text([re.compile("_rotary")] * 6)
    expect(button(page, "Next")).to_be_focused()


def test_summary_and_passes_count_launches_alike(visit):
    page = visit("llama")
    eager, compiled = page.locator(".figure b").first.inner_text().split(" → ")
    page.get_by_role("link", name="fuse-attention").click()
    start = page.locator(".card .note").inner_text().split(" → ")[0]
    page.locator(".list a").first.click()
    expect(page.locator(".card .note")).to_have_text(
        re.compile(f"Eager makes {eager} launches.* {int(eager) - int(start)} of them.* {start} ")
    )
    page.locator(".list a").last.click()
    expect(page.locator(".card .note")).to_contain_text(f"→ {compiled} launches")


def test_a_time_in_a_remark_says_what_it_compares(visit):
    page = visit("ranker", "remarks/applied?q=generated_kernel")
    remark = page.locator(".remark").inner_text()
    unfused = re.search(r"(\d+) us unfused \(host plus device time\)", remark)
    whole = re.search(r"whole model takes ([\d.]+) ms", page.locator("main > .note").inner_text())
    assert int(unfused[1]) < 1000 * float(whole[1])


@also_served
def test_the_address_keeps_the_filters_of_remarks(visit):
    page, query = visit("ranker", "remarks"), "more than 40"

    def check():
        expect(button(page, "Missed")).to_have_attribute("aria-pressed", "true")
        expect(page.get_by_role("searchbox")).to_have_value(query)
        expect(page.locator("mark").first).to_have_text(query)

    button(page, "Missed").click()
    page.get_by_role("searchbox").press_sequentially(query)
    page.reload()
    check()
    page.get_by_role("link", name="Kernels").click()
    page.go_back()
    check()
    page.go_back()  # Typing added no steps.
    expect(button(page, "All")).to_have_attribute("aria-pressed", "true")
    page.go_forward()
    check()


@also_served
def test_the_address_keeps_the_pass_and_its_filter(visit):
    page, query = visit("ranker", "passes"), "%cat & #?/+"

    def check(name):
        expect(page.locator(".list [aria-current]")).to_contain_text(name)
        expect(button(page, "Whole IR")).to_have_attribute("aria-pressed", "true")
        expect(page.get_by_role("searchbox")).to_have_value(query)

    button(page, "Whole IR").click()
    page.get_by_role("searchbox").fill(query)
    page.get_by_role("link", name="fuse-stack-sum").click()
    expect(page.locator(".list [aria-current]")).to_be_focused()
    page.reload()
    check("fuse-stack-sum")
    page.go_back()
    check("fuse-grouped-matmul")


@also_served
def test_the_address_keeps_the_chosen_launch_and_the_unfolded_layers(visit):
    page = visit("llama", "graph")
    page.locator(".fold").click()
    page.locator(".node", has_text="npu_swiglu").first.click()
    page.locator(".node", has_text="npu_fusion_attention").first.click()
    page.reload()
    expect(page.locator(CHOSEN)).to_contain_text("npu_fusion_attention")
    expect(page.locator(".fold")).to_have_count(0)
    page.go_back()
    expect(page.locator(CHOSEN)).to_contain_text("npu_swiglu")


@pytest.mark.parametrize(
    "address",
    ["graph/999?remark=99&line=x&open=7", "graph?remark=x&op=cat", "passes/-1", "remarks/%", "x/y"],
)
def test_an_address_from_another_page_still_shows_a_view(visit, address):
    expect(visit("ranker", address).locator("main :is(.card, .controls)").first).to_be_visible()


def test_a_search_marks_its_match_even_late_in_a_long_line(visit):
    page = visit("ranker", "passes/0")
    page.get_by_role("searchbox").fill("%LINEAR_79], dim")
    expect(page.locator("mark")).to_have_text(["%linear_79], dim"])
    page.get_by_role("searchbox").fill("cat([%linear,")  # This runs across two colours.
    expect(page.locator("mark")).to_have_text(["cat", "([%linear,"])
    page.locator(".more").press("Enter")
    expect(page.locator(".line code")).to_be_focused()
    expect(page.locator("mark")).to_have_count(2)


def test_folding_and_unfolding_keep_the_focus(visit):
    page = visit("llama", "graph")
    place = page.locator(".fold").evaluate("row => [...row.parentNode.children].indexOf(row)")
    page.locator(".fold").press("Enter")
    expect(page.locator(".node").nth(place)).to_be_focused()
    page.keyboard.press("Enter")
    button(page, "Fold repeats").press("Enter")
    expect(page.locator(".fold")).to_have_count(1)
    expect(page.locator(CHOSEN)).to_be_focused()
    visit("llama", "passes").locator(".gap").first.press("Enter")
    expect(page.locator(".listing :focus")).to_have_count(1)


def test_the_sheet_starts_at_its_top_and_escape_closes_it(visit):
    page = visit("llama", "graph/1", PHONE)
    sheet = page.locator(".detail")
    assert sheet.evaluate("sheet => (sheet.scrollTop = 80, sheet.scrollTop)") == 80
    page.locator(".node", has_text="_rotary").first.press("Enter")
    expect(page.locator(TITLE)).to_contain_text("_rotary")
    assert sheet.evaluate("sheet => sheet.scrollTop") == 0
    button(page, "Close").focus()
    page.keyboard.press("Escape")
    expect(sheet).to_be_hidden()
    expect(page.locator(CHOSEN)).to_be_focused()
    page.reload()
    expect(page.locator(CHOSEN)).to_contain_text("_rotary")
    expect(sheet).to_be_hidden()
