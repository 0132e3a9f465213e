//! Every link between the manual's pages leads to a file, and to a heading in it.

use std::{
    fs,
    path::{Path, PathBuf},
};

const FOLDERS: [&str; 6] = [
    ".",
    "docs",
    "examples/python",
    "genesis",
    "python",
    "tests/fixtures",
];

fn anchors(page: &str) -> Vec<String> {
    let headings = page.lines().filter(|line| line.starts_with('#'));
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase();
        words
            .replace(' ', "-")
            .replace(|c: char| !c.is_alphanumeric() && c != '-', "")
    };
    headings.map(anchor).collect()
}

fn is_sound(page: &Path, link: &str) -> bool {
    let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
    let target = match file {
        "" => page.into(),
        _ => page.with_file_name(file),
    };
    target.exists()
        && (anchor.is_empty()
            || anchors(&fs::read_to_string(target).unwrap()).contains(&anchor.into()))
}

#[test]
fn no_link_is_broken() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let files = FOLDERS
        .iter()
        .flat_map(|folder| fs::read_dir(root.join(folder)).unwrap());
    let files = files.map(|file| file.unwrap().path());
    let pages: Vec<PathBuf> = files
        .filter(|path| path.extension().is_some_and(|end| end == "md"))
        .collect();
    assert!(pages.len() > 20);
    let mut broken = Vec::new();
    for page in pages {
        let text = fs::read_to_string(&page).unwrap();
        let links = text
            .split("](")
            .skip(1)
            .map(|rest| rest.split(')').next().unwrap());
        for link in links.filter(|link| !link.starts_with("http") && !is_sound(&page, link)) {
            broken.push(format!("{}: {link}", page.display()));
        }
    }
    assert_eq!(broken, [""; 0]);
}
