// Kotlin's collections and strings on WasmGC: a parser and an evaluator of trees, or counting and sorting words.
@file:OptIn(kotlin.wasm.unsafe.UnsafeWasmMemoryApi::class, kotlin.wasm.ExperimentalWasmInterop::class)

import kotlin.random.Random
import kotlin.time.TimeSource
import kotlin.wasm.WasmImport
import kotlin.wasm.unsafe.withScopedMemoryAllocator

@WasmImport("wasi_snapshot_preview1", "args_sizes_get")
private external fun argumentSizes(count: Int, bytes: Int): Int

@WasmImport("wasi_snapshot_preview1", "fd_write")
private external fun write(file: Int, pieces: Int, count: Int, written: Int): Int

private fun hasSecondInput(): Boolean = withScopedMemoryAllocator { memory ->
    val sizes = memory.allocate(8)
    argumentSizes(sizes.address.toInt(), sizes.address.toInt() + 4)
    sizes.loadInt() > 1
}

private fun printError(text: String): Unit = withScopedMemoryAllocator { memory ->
    val (bytes, piece) = memory.allocate(text.length) to memory.allocate(12)
    text.forEachIndexed { index, letter -> (bytes + index).storeByte(letter.code.toByte()) }
    piece.storeInt(bytes.address.toInt())
    (piece + 4).storeInt(text.length)
    write(2, piece.address.toInt(), 1, piece.address.toInt() + 8)
}

private sealed interface Tree
private data class Literal(val value: Long) : Tree
private data class Variable(val name: String) : Tree
private data class Operation(val sign: Char, val operands: List<Tree>) : Tree

private class Parser(text: String) {
    private val words = ArrayDeque(text.split(' '))

    fun tree(): Tree {
        val word = words.removeFirst()
        if (word[0] != '(') return word.toLongOrNull()?.let(::Literal) ?: Variable(word)
        val operands = buildList { while (words.first() != ")") add(tree()) }
        words.removeFirst()
        return Operation(word[1], operands)
    }
}

private fun evaluate(tree: Tree, variables: Map<String, Long>): Long = when (tree) {
    is Literal -> tree.value
    is Variable -> variables.getValue(tree.name)
    is Operation -> tree.operands.map { evaluate(it, variables) }.reduce { a, b -> if (tree.sign == '+') a + b else a * b }
}

private fun spell(random: Random, names: List<String>, depth: Int): String = when {
    depth > 0 -> List(2 + random.nextInt(3)) { spell(random, names, depth - 1) }.joinToString(" ", "(${"+*".random(random)} ", " )")
    random.nextBoolean() -> names.random(random)
    else -> random.nextInt(1000).toString()
}

fun main() {
    val random = Random(1)
    val names = List(500) { "v" + random.nextInt().toUInt().toString(16) }
    val text = spell(random, names, 8)
    val started = TimeSource.Monotonic.markNow()
    val checksum = if (hasSecondInput()) {
        val counts = text.split(' ').groupingBy { it }.eachCount()
        counts.entries.sortedWith(compareBy({ -it.value }, { it.key })).joinToString().hashCode().toLong()
    } else {
        val tree = Parser(text).tree()
        (1L..8L).sumOf { turn -> evaluate(tree, names.associateWith { it.hashCode() + turn }) } + tree.hashCode()
    }
    printError("ns=${started.elapsedNow().inWholeNanoseconds}\n")
    println(checksum.toULong().toString(16))
}
