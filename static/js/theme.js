// Not a module: it has to run before the first paint. Django's admin keeps the same setting.
document.documentElement.dataset.theme = localStorage.getItem("theme") ?? "auto";
