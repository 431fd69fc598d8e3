// Marks every use, in one function, of the value, block or register that is clicked.
document.addEventListener("click", (event) => {
  const section = event.target.closest("pre")?.closest("section");
  const { anchorNode, anchorOffset } = getSelection();
  if (!section || anchorNode?.nodeType !== Node.TEXT_NODE) return;
  const { data } = anchorNode;
  const word = data.slice(0, anchorOffset).match(/\w*$/)[0] + data.slice(anchorOffset).match(/^\w*/)[0];
  const marks = new Highlight();
  const texts = document.createTreeWalker(section, NodeFilter.SHOW_TEXT);
  while (word && texts.nextNode()) {
    for (const { index } of texts.currentNode.data.matchAll(new RegExp(`\\b${word}\\b`, "g"))) {
      const range = new Range();
      range.setStart(texts.currentNode, index);
      range.setEnd(texts.currentNode, index + word.length);
      marks.add(range);
    }
  }
  CSS.highlights.set("value", marks);
});
