//! A chain as a picture: terms at the top, and each link as low as its longest path makes it.

use std::fmt::Write;

use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Function, Inst, Opcode, Value};

/// Past this, links are drawn as terms.
const MAX_NODES: usize = 160;

/// In pixels.
const COLUMN: usize = 40;
const ROW: usize = 16;
const TOP: usize = 36;

struct Node {
    value: Value,
    operands: Vec<usize>,
}

/// `None` if `root` is not computed in `func`.
pub(super) fn picture(func: &Function, root: Value, title: &str) -> Option<String> {
    let nodes = nodes(func, root)?;
    let (mut places, mut terms, mut drawing) = (vec![(0, 0); nodes.len()], 0, String::new());
    // Backwards, operands come before their users and terms run from left to right.
    for (index, Node { value, operands }) in nodes.iter().enumerate().rev() {
        let depth = operands.iter().map(|&operand| places[operand].1 + 1).max().unwrap_or(0);
        let x = operands.iter().map(|&operand| places[operand].0).sum::<usize>().checked_div(operands.len());
        let (x, y) = (x.unwrap_or(COLUMN * terms + COLUMN / 2), TOP + ROW * depth);
        places[index] = (x, depth);
        for &operand in operands {
            let (from, above) = (places[operand].0, TOP + ROW * places[operand].1);
            _ = write!(drawing, r#"<line x1="{from}" y1="{above}" x2="{x}" y2="{y}"/>"#);
        }
        let meaning =
            func.dfg.value_def(*value).inst().map_or(value.to_string(), |inst| func.dfg.display_inst(inst).to_string());
        let tip = format!("<title>{}</title>", html_escape::encode_text(&meaning));
        _ = match operands.is_empty() {
            true => write!(drawing, r#"<text x="{x}" y="{}">{value}{tip}</text>"#, y - 4),
            false => write!(drawing, r#"<circle cx="{x}" cy="{y}" r="4">{tip}</circle>"#),
        };
        terms += usize::from(operands.is_empty());
    }
    let depth = places[0].1;
    let (width, height) = ((COLUMN * terms).max(160), TOP + ROW * depth + 8);
    Some(format!(
        r#"<svg width="{width}" height="{height}" role="img"><text class="title" y="12">{title}: {depth} deep</text>{drawing}</svg>"#
    ))
}

/// Each node comes before its operands, of which the last comes first.
fn nodes(func: &Function, root: Value) -> Option<Vec<Node>> {
    let dfg = &func.dfg;
    let placed = |value| dfg.value_def(value).inst().filter(|&inst| func.layout.inst_block(inst).is_some());
    let root = dfg.value_is_valid(root).then(|| dfg.resolve_aliases(root))?;
    let last = placed(root)?;
    let mut uses: SecondaryMap<Value, u32> = SecondaryMap::new();
    let insts = func.layout.blocks().flat_map(|block| func.layout.block_insts(block));
    for value in insts.flat_map(|inst| dfg.inst_values(inst)) {
        uses[value] += 1;
    }
    let is_private = |value| {
        placed(value).filter(|&inst| uses[value] <= 1 && func.layout.inst_block(inst) == func.layout.inst_block(last))
    };
    let uncast = |mut value| {
        while let Some(cast) = is_private(value).filter(|&inst| dfg.insts[inst].opcode() == Opcode::Bitcast) {
            value = dfg.inst_args(cast)[0];
        }
        value
    };
    let (mut nodes, mut pending): (Vec<Node>, _) = (Vec::new(), vec![(uncast(root), None::<usize>)]);
    let head = placed(pending[0].0)?;
    while let Some((value, user)) = pending.pop() {
        let index = nodes.len();
        if let Some(user) = user {
            nodes[user].operands.push(index);
        }
        nodes.push(Node { value, operands: Vec::new() });
        let link = if index == 0 {
            Some(head)
        } else {
            is_private(value).filter(|&inst| family(func, inst) == family(func, head))
        };
        let operands = link.filter(|_| index < MAX_NODES).map_or(&[][..], |link| dfg.inst_args(link));
        pending.extend(operands.iter().map(|&operand| (uncast(operand), Some(index))));
    }
    Some(nodes)
}

fn family(func: &Function, inst: Inst) -> Opcode {
    match func.dfg.insts[inst].opcode() {
        Opcode::Isub | Opcode::Ineg => Opcode::Iadd,
        Opcode::Fsub | Opcode::Fma => Opcode::Fadd,
        opcode => opcode,
    }
}
