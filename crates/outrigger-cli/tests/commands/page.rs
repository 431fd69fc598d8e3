//! `explain --html`, in a real browser.

use std::fs;
use std::process::Command;

use crate::Folder;
use crate::explain::MODULE;

const HOSTILE: &str = "</title></pre></svg><img src=x onerror='document.title=`broken`'><script>document.title='broken'</script><!--&amp;";

/// Clicks a value, and then writes what the page holds into its title.
const PROBE: &str = r#"<script>
const pre = document.querySelector("pre"), all = (selector) => [...document.querySelectorAll(selector)];
getSelection().collapse(pre.firstChild, pre.firstChild.data.indexOf("= imul v") + 8);
pre.click();
document.title = encodeURIComponent(JSON.stringify({
  title: document.title,
  name: document.querySelector("h2").textContent,
  foreign: all("img, script, [src], link").length,
  columns: all("section:first-of-type .columns summary").map((title) => title.textContent),
  tops: all("section:first-of-type .columns:last-child details").map((column) => column.getBoundingClientRect().top),
  pictures: all("section:first-of-type svg .title").filter((title) => title.getBBox().width > 0).map((title) => title.textContent),
  marks: CSS.highlights.get("value").size,
}));
</script>"#;

#[test]
fn the_page_shows_passes_code_and_chains_and_names_stay_text() {
    let folder = Folder::with(MODULE.replace("product", HOSTILE));
    folder.succeeds("explain FILE --target x86_64 --html page.html");
    let page = folder.path().join("page.html");
    fs::write(&page, fs::read_to_string(&page).unwrap() + PROBE).unwrap();

    let mut browser = Command::new("chromium");
    browser.args([
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
    ]);
    browser.args(["--disable-component-update", "--disable-sync", "--dump-dom"]);
    // Chromium refuses to start its sandbox as root.
    let is_root = Command::new("id").arg("-u").output().unwrap().stdout == b"0\n";
    browser
        .args(is_root.then_some("--no-sandbox"))
        .arg(format!("--user-data-dir={}", folder.path().join("profile").display()));
    let output = browser.arg(page).output().expect("chromium is missing: use `cargo xtask test`");
    let dom = String::from_utf8_lossy(&output.stdout);
    let title = dom
        .split_once("<title>")
        .and_then(|(_, rest)| rest.split_once("</title>"))
        .unwrap_or_else(|| panic!("{output:?}"))
        .0;
    let mut parts = title.split('%');
    let start = parts.next().unwrap().to_string();
    let decoded = parts.fold(start, |text, part| {
        format!("{text}{}{}", u8::from_str_radix(&part[..2], 16).unwrap() as char, &part[2..])
    });
    let seen: serde_json::Value = serde_json::from_str(&decoded).unwrap_or_else(|_| panic!("{decoded}"));

    assert_eq!((&seen["title"], &seen["name"]), (&"in put.clif: Outrigger".into(), &HOSTILE.into()));
    assert_eq!(seen["foreign"], 2, "only the page's script and the probe");
    assert_eq!(
        seen["columns"],
        serde_json::json!(["after cranelift", "after chains", "machine code, off", "machine code, on"])
    );
    assert_eq!(seen["tops"][0], seen["tops"][1], "the code stands side by side");
    assert_eq!(seen["pictures"], serde_json::json!(["before: 3 deep", "after: 2 deep"]));
    assert!(seen["marks"].as_u64().unwrap() >= 4, "{seen}");
}
