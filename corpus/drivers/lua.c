/* Lua 5.4: calls, tables and floats, or strings and sorting. */
#include "common.h"
#include "lauxlib.h"
#include "lualib.h"

static const char *const scripts[] = {
    "local function queens(n, row, a, b, c) if row > n then return 1 end local found = 0"
    "  for i = 1, n do if not (a[i] or b[row + i] or c[row - i]) then"
    "    a[i], b[row + i], c[row - i] = true, true, true found = found + queens(n, row + 1, a, b, c)"
    "    a[i], b[row + i], c[row - i] = false, false, false end end return found end "
    "local inside = 0 for y = -1, 1, 0.025 do for x = -2, 1, 0.025 do local r, i, k = 0, 0, 0"
    "  while k < 50 and r * r + i * i < 4 do r, i, k = r * r - i * i + x, 2 * r * i + y, k + 1 end"
    "  inside = inside + k end end return queens(9, 1, {}, {}, {}) + inside",

    "local words = {} for i = 1, 20000 do words[i] = string.format('%x', i * 2654435761 % 1000003) end "
    "table.sort(words, function(a, b) return a:reverse() < b:reverse() end) "
    "local counts, total = {}, 0 for w in table.concat(words, ' '):gmatch('%a%w+') do counts[w] = #w end "
    "for i, w in ipairs(words) do total = (total + i * (counts[w] or 1) + w:byte()) % 1000003 end return total",
};

int main(int argc, char **argv) {
  lua_State *lua = luaL_newstate();
  luaL_requiref(lua, "_G", luaopen_base, 1);
  luaL_requiref(lua, "string", luaopen_string, 1);
  luaL_requiref(lua, "table", luaopen_table, 1);
  START();
  CHECK(!luaL_dostring(lua, scripts[SECOND_INPUT]));
  mix(lua_tointeger(lua, -1));
  DONE();
}
