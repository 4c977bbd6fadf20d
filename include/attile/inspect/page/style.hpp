// The viewer's style sheet.
#pragma once

namespace attile::detail {

inline constexpr const char* page_style = R"css(
:root {
  --page: #f1f3f8; --card: #fff; --well: #f5f6fa; --rule: #e0e4ee; --ink: #1c2130; --faint: #646d84;
  --row: 30px;
}
:root[data-theme="dark"] {
  --page: #0d1018; --card: #161a26; --well: #10131d; --rule: #292f42; --ink: #e8ebf5; --faint: #939db8;
  color-scheme: dark;
}
* { box-sizing: border-box; margin: 0; padding: 0; }
[hidden] { display: none !important; }
body {
  display: flex; flex-direction: column; gap: 12px; height: 100vh; padding: 14px 18px 10px;
  background: var(--page); color: var(--ink); font: 14px/1.4 Inter, "Segoe UI", system-ui, sans-serif;
  font-variant-numeric: tabular-nums;
}
button { border: 0; background: none; color: inherit; font: inherit; cursor: pointer; }
:focus-visible { outline: 2px solid var(--ink); outline-offset: 1px; }
h1, .token, .word { overflow: hidden; white-space: pre; text-overflow: ellipsis; unicode-bidi: isolate; }

header { display: flex; flex-wrap: wrap; align-items: center; gap: 10px; }
.brand { padding-right: 12px; border-right: 1px solid var(--rule); color: #5b7cfa; font-size: 18px; font-weight: 700; }
h1 { flex: 1 1 160px; min-width: 0; font-size: 15px; font-weight: 500; }
.switch { display: flex; padding: 3px; border-radius: 10px; background: var(--rule); }
.switch button { padding: 4px 12px; border-radius: 7px; color: var(--faint); }
.switch button:hover { color: var(--ink); }
.switch [aria-pressed="true"] { background: var(--card); color: var(--ink); box-shadow: 0 1px 2px #0002; }

main { display: grid; flex: 1; grid-template: minmax(0, 1fr) / minmax(0, 1fr) 390px; gap: 12px; min-height: 0; }
.card { padding: 16px; border: 1px solid var(--rule); border-radius: 14px; background: var(--card); overflow: auto; }
.caption, dt { color: var(--faint); font-size: 11px; letter-spacing: .05em; text-transform: uppercase; }

#head-view { display: flex; flex-direction: column; gap: 12px; padding-bottom: 6px; }
.choices {
  display: grid; grid-template-columns: auto 1fr; align-items: center; gap: 6px 12px;
  padding-bottom: 14px; border-bottom: 1px solid var(--rule);
}
.choices div { display: flex; flex-wrap: wrap; gap: 4px; }
.choices button { min-width: 32px; height: 28px; padding: 0 6px; border-radius: 7px; background: var(--well); }
.choices button:hover { background: var(--rule); }
.choices button[aria-pressed="true"] { background: var(--ink); color: var(--card); }
#heads .chip { box-shadow: inset 0 -3px var(--hue); }
#heads .chip[aria-pressed="true"] { background: var(--hue); color: #0d1018; }
#heads .chip[aria-current="true"] { box-shadow: 0 0 0 2px var(--card), 0 0 0 3px var(--ink); font-weight: 700; }
#stage { position: relative; flex: 1; min-height: 120px; }
#lines, #tokens { position: absolute; inset: 0; width: 100%; height: 100%; }
#tokens { display: flex; justify-content: space-between; align-items: flex-start; overflow-y: auto; }
#queries, #keys { width: 24%; }
#queries { text-align: right; }
.token { height: var(--row); padding: 0 12px; border-radius: 7px; line-height: var(--row); cursor: pointer; }
.token.chosen { background: var(--ink); color: var(--card); font-weight: 600; }
#note { height: 17px; color: var(--faint); font-size: 12px; text-align: center; }

#grid { display: grid; align-items: center; justify-content: center; gap: 4px; }
#grid .caption { padding: 0 4px; text-align: center; }
.cell {
  aspect-ratio: 1; border-radius: 4px; background: var(--well); box-shadow: 0 0 0 1px var(--rule); overflow: hidden;
}
.cell canvas { display: block; width: 100%; aspect-ratio: 1; image-rendering: pixelated; }
.cell:hover { box-shadow: 0 0 0 2px var(--faint); }
.cell[aria-current="true"] { box-shadow: 0 0 0 2px var(--ink); }

aside { display: flex; flex-direction: column; gap: 12px; }
h2 { display: flex; align-items: center; justify-content: space-between; font-size: 16px; }
#class { padding: 2px 10px; border-radius: 20px; box-shadow: inset 0 0 0 1.5px var(--hue); font-size: 12px; }
#matrix { flex: 1 1 340px; width: 100%; min-height: 180px; max-height: 360px; cursor: crosshair; }
h3 {
  display: flex; gap: .35em; margin-bottom: 4px;
  color: var(--faint); font-size: 13px; font-weight: 400; white-space: pre;
}
h3 .word { color: var(--ink); font-weight: 600; }
#answers { height: 110px; }
#answers li { display: grid; grid-template-columns: 100px 34px 1fr 48px; align-items: center; gap: 6px; height: 22px; }
#answers .place { color: var(--faint); font-size: 11px; }
#answers .bar { min-width: 2px; height: 8px; border-radius: 4px; background: var(--hue); }
#answers .share { text-align: right; }
#measures {
  display: grid; grid-auto-flow: column; grid-template-rows: auto auto;
  padding-top: 10px; border-top: 1px solid var(--rule);
}

footer { display: flex; flex-wrap: wrap; gap: 2px 14px; color: var(--faint); font-size: 12px; }
kbd {
  margin-right: 2px; padding: 0 5px; border: 1px solid var(--rule); border-radius: 4px;
  background: var(--card); font: inherit;
}
#tip {
  position: fixed; display: flex; gap: .5em; max-width: 340px; padding: 4px 10px; border-radius: 7px;
  background: var(--ink); color: var(--card); pointer-events: none; transform: translate(-100%, -130%);
}

@media (max-width: 820px) {
  body { height: auto; }
  main { grid-template: 75vh auto / minmax(0, 1fr); }
}
)css";

}  // namespace attile::detail
