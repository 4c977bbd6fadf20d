// The viewer's markup. The script fills in every word that comes from the caller, and always as text.
#pragma once

namespace attile::detail {

inline constexpr const char* page_head = R"html(<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'">
<title>Attention</title>
)html";

inline constexpr const char* page_body = R"html(</head>
<body>
<header>
  <span class="brand">attile</span>
  <h1 id="title"></h1>
  <div class="switch" id="kinds" role="group" aria-label="Kind of attention"></div>
  <div class="switch" id="views" role="group" aria-label="View"></div>
  <div class="switch"><button id="theme" aria-label="Switch between light and dark">◐</button></div>
</header>
<main>
  <section class="card" id="head-view" aria-label="Head view">
    <div class="choices">
      <span class="caption">Layer</span><div id="layers" role="group" aria-label="Layer"></div>
      <span class="caption">Head</span><div id="heads" role="group" aria-label="Head"></div>
    </div>
    <div id="stage">
      <canvas id="lines"></canvas>
      <div id="tokens"><div id="queries"></div><div id="keys"></div></div>
    </div>
    <p id="note"></p>
  </section>
  <section class="card" id="model-view" aria-label="Model view" hidden><div id="grid"></div></section>
  <aside class="card">
    <h2><span id="name"></span><span id="class"></span></h2>
    <canvas id="matrix" role="img" aria-label="The head's weights: a row for each query"></canvas>
    <div aria-live="polite"><h3 id="question"></h3><ol id="answers"></ol></div>
    <dl id="measures"></dl>
  </aside>
</main>
<footer>
  <span><kbd>↑</kbd><kbd>↓</kbd> <span id="vertical"></span></span>
  <span><kbd>←</kbd><kbd>→</kbd> head</span>
  <span><kbd>[</kbd><kbd>]</kbd> layer</span>
  <span><kbd>S</kbd> side</span>
  <span><kbd>A</kbd> all heads</span>
  <span><kbd>V</kbd> view</span>
  <span><kbd>K</kbd> kind</span>
  <span><kbd>T</kbd> theme</span>
  <span><kbd>Esc</kbd> all tokens</span>
  <span>Click a token to keep it; shift-click a head to add it.</span>
</footer>
<div id="tip" hidden></div>
)html";

}  // namespace attile::detail
