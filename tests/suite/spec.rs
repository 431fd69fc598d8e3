//! The SPEC language.

use outrigger::Spec;

fn canonical(text: &str) -> String {
    let spec: Spec = text.parse().unwrap();
    assert_eq!(spec.to_string().parse(), Ok(spec.clone()), "{text} does not survive printing");
    spec.to_string()
}

fn error(text: &str) -> String {
    text.parse::<Spec>().unwrap_err().to_string()
}

#[test]
fn passes_are_named_or_excluded_in_any_order() {
    assert_eq!(canonical("on"), "on");
    assert_eq!(canonical(" off "), "off");
    let listed = canonical("shuffles+pairs");
    assert!(listed.starts_with("on+no-") && listed.contains("no-chains") && !listed.contains("no-pairs"), "{listed}");
    assert_eq!(listed, canonical("pairs+shuffles"));
    assert_eq!(canonical("no-memory+on"), "on+no-memory");
    assert_eq!(canonical("chains+no-chains"), canonical("order+no-order"));
    assert_eq!(canonical("regalloc"), canonical("regalloc+backend"));
}

#[test]
fn options_alone_start_from_on() {
    assert_eq!(canonical("fast-math"), "on+fast-math");
    assert_eq!(canonical("max-width=4 + cpu=zen3+min-depth=0"), "on+cpu=zen3+min-depth=0+max-width=4");
}

#[test]
fn a_misspelt_word_lists_the_valid_ones() {
    let message = error("on+chians");
    for word in ["`chians`", "on, off", "chains", "no-PASS", "max-width=N", "fast-math", "cpu=NAME"] {
        assert!(message.contains(word), "{message}");
    }
    for (wrong, right) in
        [("chians", "chains"), ("no-shuffle", "no-shuffles"), ("Fast_Math", "fast-math"), ("maxwidth=2", "max-width=2")]
    {
        assert!(error(wrong).contains(&format!("did you mean `{right}`?")), "{wrong}");
    }
    assert!(!error("teleport").contains("did you mean"));
    assert!(error("cpu=pentium").contains("neoverse-n1, neoverse-n2, neoverse-v2, apple-m1"));
}

#[test]
fn malformed_words_name_their_fault() {
    assert!(error("").contains("an empty word"));
    assert!(error("on+").contains("an empty word"));
    assert!(error("on+off").contains("`off` cannot be joined"));
    assert!(error("no-fast-math").contains("unknown word"));
    assert!(error("fast-math=false").contains("unknown word"));
    for word in ["max-width", "max-width=-1", "max-width=x", "min-depth=99999999999"] {
        assert!(error(word).contains("needs a whole number"), "{word}");
    }
}
