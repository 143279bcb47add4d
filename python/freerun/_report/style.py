"""The page's style sheet."""

STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1c1c1c; background: #fff; margin: 0; }
main { max-width: 56rem; margin: 0 auto; padding: 1.5rem 1rem 3rem; }
h1, h2, p, li, figcaption { overflow-wrap: anywhere; }
h1 { font-size: 1.5rem; line-height: 1.25; margin: 0 0 1rem; }
h2 { font-size: 1.25rem; margin: 2.2rem 0 .6rem; padding-bottom: .2rem; border-bottom: 1px solid #ddd; }
ul { padding-left: 1.2rem; }
li { margin: .25rem 0; }
#verdict { border-left: .4rem solid var(--ink); background: var(--paper); padding: .8rem 1rem .3rem; }
#verdict h2 { color: var(--ink); border: 0; margin: 0; font-size: 1.4rem; line-height: 1.25; }
.good { --ink: #17663a; --paper: #ebf7ef; }
.care, .unproven { --ink: #845400; --paper: #fff6e0; }
.bad { --ink: #a51d1d; --paper: #fdeeee; }
table { border-collapse: collapse; margin: .6rem 0 1rem; font-size: .92rem; font-variant-numeric: tabular-nums; }
th, td { padding: .25rem 1.1rem .25rem 0; border-bottom: 1px solid #e8e8e8; vertical-align: top; }
thead th { border-bottom-color: #888; }
tbody th { font-weight: 500; }
thead + tbody td:not(:last-child), thead th { white-space: nowrap; }
pre { background: #f6f6f6; padding: .8rem; font-size: .82rem; }
pre, .scroll { overflow-x: auto; }
math { margin: .8rem 0; font-size: 1.05rem; font-family: math, serif; }
.aligned { math-style: normal; }
mtd { padding: .25em 0; text-align: left; text-align: -webkit-left; }
.aligned > mtr > mtd:first-child { text-align: right; text-align: -webkit-right; }
.cases > mtr > mtd { padding: .1em .5em; }
figure { margin: 1.2rem 0; break-inside: avoid; }
img { display: block; max-width: 100%; }
figcaption, footer, summary { color: #595959; font-size: .88rem; }
summary { cursor: pointer; }
footer { margin-top: 3rem; }
@media (max-width: 30rem) {
  main { padding-inline: .6rem; }
  table, math { font-size: .75rem; }
  th, td { padding-right: .45rem; }
}
@media print { pre { white-space: pre-wrap; } }
"""
