//! Compiles the Rust code of the README and the manual as doctests.

macro_rules! pages {
    ($($(#[$attribute:meta])* $name:ident $path:literal)*) => {
        $(
            $(#[$attribute])*
            #[cfg(doctest)]
            #[doc = include_str!(concat!("../", $path))]
            mod $name {}
        )*

        #[test]
        fn every_page_with_rust_code_is_compiled() {
            for file in std::fs::read_dir("docs").unwrap() {
                let path = file.unwrap().path();
                let is_page = path.extension().is_some_and(|extension| extension == "md");
                if is_page && std::fs::read_to_string(&path).unwrap().contains("```rust") {
                    let is_listed = [$($path),*].iter().any(|page| path.ends_with(page));
                    assert!(is_listed, "add {} to src/manual.rs", path.display());
                }
            }
        }
    };
}

pages! {
    readme "README.md"
    getting_started "docs/getting-started.md"
    handlers "docs/handlers.md"
    production "docs/production.md"
    #[cfg(all(feature = "postgres", feature = "sqlite"))]
    projections "docs/projections.md"
    retries "docs/retries.md"
    seeking "docs/seeking.md"
    streams "docs/streams.md"
    testing "docs/testing.md"
    views "docs/views.md"
}
