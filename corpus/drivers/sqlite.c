/* An in-memory table: inserts, an index, a join and aggregates. */
#include "common.h"
/* The header has parameters of this name. */
enum { REPEATS = N };
#undef N
#include "sqlite3.h"

static int row(void *unused, int count, char **values, char **names) {
  for (int i = 0; i < count; i++)
    mixb(values[i], strlen(values[i]));
  return 0;
}

static const char second[] =
    "CREATE TABLE u(name TEXT PRIMARY KEY, n) WITHOUT ROWID;"
    "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 8000)"
    "  INSERT INTO u SELECT 'k' || i * 31 % 4001, i FROM n WHERE 1 ON CONFLICT DO UPDATE SET n = n + 1;"
    "UPDATE u SET n = n * 3 WHERE n % 2; DELETE FROM u WHERE n % 5 = 0;"
    "SELECT max(s) FROM (SELECT sum(n) OVER (ORDER BY name ROWS 9 PRECEDING) AS s FROM u);"
    "DROP TABLE u";

int main(int argc, char **argv) {
  sqlite3 *db;
  CHECK(sqlite3_open(":memory:", &db) == SQLITE_OK);
  START();
  for (int i = 0; i < REPEATS; i++)
    CHECK(sqlite3_exec(db,
                       SECOND_INPUT ? second :
                       "CREATE TABLE t(id INTEGER PRIMARY KEY, k, name);"
                       "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 5000)"
                       "  INSERT INTO t SELECT i, i * 7919 % 1009, printf('%x', i * 2654435761 % 1000003) FROM n;"
                       "CREATE INDEX by_name ON t(name);"
                       "SELECT a.k % 16, count(*), sum(b.k), max(b.name) FROM t a JOIN t b ON b.id = a.k + 1 GROUP BY 1;"
                       "SELECT count(*) FROM t WHERE name LIKE '%a%1%';"
                       "DROP TABLE t",
                       row, 0, 0) == SQLITE_OK);
  DONE();
}
