/* A qemu plugin that prints, for each translated block that ran: its start, its end, its runs and its taken jumps. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

/* Debian ships qemu without the plugin header. This is from version 1 of the interface, which qemu 7 and 8 have. */
typedef uint64_t id;
void qemu_plugin_register_vcpu_tb_trans_cb(id, void (*)(id, void *));
void qemu_plugin_register_vcpu_tb_exec_cb(void *, void (*)(unsigned, void *), int, void *);
void qemu_plugin_register_atexit_cb(id, void (*)(id, void *), void *);
size_t qemu_plugin_tb_n_insns(const void *);
uint64_t qemu_plugin_tb_vaddr(const void *);
void *qemu_plugin_tb_get_insn(const void *, size_t);
uint64_t qemu_plugin_insn_vaddr(const void *);
size_t qemu_plugin_insn_size(const void *);

int qemu_plugin_version = 1;

static struct block {
  uint64_t start, end, runs, taken;
  struct block *next;
} *blocks, *previous;

static void executed(unsigned cpu, void *data) {
  (void)cpu;
  struct block *block = data;
  block->runs++;
  if (previous && previous->end != block->start)
    previous->taken++;
  previous = block;
}

static void translated(id plugin, void *code) {
  (void)plugin;
  void *last = qemu_plugin_tb_get_insn(code, qemu_plugin_tb_n_insns(code) - 1);
  struct block *block = malloc(sizeof *block);
  *block = (struct block){qemu_plugin_tb_vaddr(code), qemu_plugin_insn_vaddr(last) + qemu_plugin_insn_size(last), 0, 0, blocks};
  qemu_plugin_register_vcpu_tb_exec_cb(code, executed, 0, blocks = block);
}

static void finished(id plugin, void *unused) {
  (void)plugin, (void)unused;
  for (struct block *block = blocks; block; block = block->next)
    fprintf(stderr, "block %lu %lu %lu %lu\n", block->start, block->end, block->runs, block->taken);
}

int qemu_plugin_install(id plugin, const void *info, int count, char **arguments) {
  (void)info, (void)count, (void)arguments;
  qemu_plugin_register_vcpu_tb_trans_cb(plugin, translated);
  qemu_plugin_register_atexit_cb(plugin, finished, NULL);
  return 0;
}
