/* A JavaScript interpreter: objects, closures and sorting, or strings, regular expressions and JSON. */
#include "common.h"
#include "quickjs.h"

static const char *const scripts[] = {
    "const tree = d => d ? {l: tree(d - 1), r: tree(d - 1)} : null;"
    "const size = t => t ? 1 + size(t.l) + size(t.r) : 0;"
    "let total = 0; for (let i = 0; i < 12; i++) total += size(tree(11));"
    "class Heap { items = [];"
    "  push(v) { const a = this.items; let i = a.push(v) - 1;"
    "    for (let p; i && a[p = i - 1 >> 1] > v; i = p) a[i] = a[p]; a[i] = v; } }"
    "const heap = new Heap; for (let i = 0; i < 40000; i++) heap.push(i * 7919 % 10007);"
    "total + heap.items.slice(0, 8000).sort((a, b) => b - a).reduce((s, v, i) => (s + v * i) % 1000003)",

    "const words = []; for (let i = 1; i < 9000; i++) words.push((i * 2654435761 % 999983).toString(36));"
    "const text = words.join(' '), seen = {};"
    "for (const [w] of text.matchAll(/\\b[a-m]\\w+/g)) seen[w.slice(0, 2)] = (seen[w.slice(0, 2)] | 0) + 1;"
    "let n = 0; for (let i = 0; i < text.length; i++) n = (n * 31 + text.charCodeAt(i)) | 0;"
    "const rows = JSON.parse(JSON.stringify(words.map((w, i) => ({w, i, up: w.toUpperCase()}))));"
    "n + Object.keys(seen).length + rows.filter(r => r.up.includes('A')).length",
};

int main(int argc, char **argv) {
  JSContext *context = JS_NewContext(JS_NewRuntime());
  const char *script = scripts[SECOND_INPUT];
  START();
  JSValue value = JS_Eval(context, script, strlen(script), "input", 0);
  int64_t result;
  CHECK(!JS_IsException(value) && !JS_ToInt64(context, &result, value));
  mix(result);
  DONE();
}
