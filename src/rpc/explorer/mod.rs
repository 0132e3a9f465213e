//! The explorer's static files, embedded in the binary. The page uses only the public RPC.

/// The page loads nothing from elsewhere and cannot turn a string into markup, so text stays text.
pub(crate) const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

/// The content type and body of the file at a URL's path, such as `/` or `/app.js`.
pub(crate) fn file(path: &str) -> Option<(&'static str, &'static str)> {
    const SCRIPT: &str = "text/javascript; charset=utf-8";
    Some(match path {
        "/" | "/index.html" => ("text/html; charset=utf-8", include_str!("index.html")),
        "/style.css" => ("text/css; charset=utf-8", include_str!("style.css")),
        "/icon.svg" => ("image/svg+xml", include_str!("icon.svg")),
        "/account.js" => (SCRIPT, include_str!("account.js")),
        "/app.js" => (SCRIPT, include_str!("app.js")),
        "/chart.js" => (SCRIPT, include_str!("chart.js")),
        "/debts.js" => (SCRIPT, include_str!("debts.js")),
        "/dom.js" => (SCRIPT, include_str!("dom.js")),
        "/download.js" => (SCRIPT, include_str!("download.js")),
        "/graph.js" => (SCRIPT, include_str!("graph.js")),
        "/history.js" => (SCRIPT, include_str!("history.js")),
        "/live.js" => (SCRIPT, include_str!("live.js")),
        "/movements.js" => (SCRIPT, include_str!("movements.js")),
        "/overview.js" => (SCRIPT, include_str!("overview.js")),
        "/rpc.js" => (SCRIPT, include_str!("rpc.js")),
        "/search.js" => (SCRIPT, include_str!("search.js")),
        "/settlement.js" => (SCRIPT, include_str!("settlement.js")),
        "/statement.js" => (SCRIPT, include_str!("statement.js")),
        "/views.js" => (SCRIPT, include_str!("views.js")),
        "/words.js" => (SCRIPT, include_str!("words.js")),
        _ => return None,
    })
}
