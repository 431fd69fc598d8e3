/* tree-sitter parses C: functions with statements, or declarations with initialisers. */
#include "common.h"
#include "tree_sitter/api.h"

const TSLanguage *tree_sitter_c(void);

int main(int argc, char **argv) {
  static const char *const forms[] = {
      "static int f%u(const char *p, int n) { for (int i = 0; i < n; i++) if (p[i] == %u) return i * (n - 1); return -1; }\n",
      "/* A table. */ struct s%u { unsigned a : 3; char *(*f)(int); } t[] = {{1, 0}, {.a = %u}, {sizeof(long)}};\n",
  };
  char *source = malloc(1 << 18), *end = source;
  for (int i = 0; i < 900; i++)
    end += sprintf(end, forms[SECOND_INPUT], i, rnd() % 100);
  TSParser *parser = ts_parser_new();
  CHECK(ts_parser_set_language(parser, tree_sitter_c()));
  START();
  TSNode root = ts_tree_root_node(ts_parser_parse_string(parser, 0, source, end - source));
  CHECK(!ts_node_has_error(root));
  mix(ts_node_descendant_count(root));
  DONE();
}
