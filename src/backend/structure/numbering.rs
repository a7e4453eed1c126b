//! Launches `cuda/numbering.cu`, which numbers the nodes that a sample reaches.

use super::arena::Span;
use super::draw::Draws;
use super::launch::{check_len, kernels};
use super::workspace::{Count, Nodes, Workspace};
use crate::Result;
use crate::backend::shared::{In, Out, pointer, shared};
use crate::backend::{Address, IdList, Ptr};

shared! {
    struct Table {
        words: Out<u32>,
        slots: usize,
    }

    /// The sources of some drawn edges. All lists but `sums` have an entry for each edge.
    struct Sources {
        table: Table,
        /// How many nodes had a number before.
        base: In<u32>,
        count: In<u32>,
        room: usize,
        slots: Out<u32>,
        ranks: Out<u32>,
        sums: Out<u32>,
        numbers: Out<u32>,
    }
}

kernels! {
    "numbering.cu" with [Table, Sources];
    c"enter_nodes": struct EnterNodes {
        table: Table, from: In<u32>, len: usize, nodes: Out<u32>, count: Out<u32>, repeated: Out<u32>,
    }
    c"claim_sources": struct ClaimSources {
        sources: Sources, neighbors: In<u32>, last_position: usize, positions: Out<u32>,
        dst: Out<u32>, num_dst: In<u32>,
    }
    c"count_firsts": struct CountFirsts { sources: Sources, ticket: Out<u32>, total: Out<u32> }
    c"number_sources": struct NumberSources { sources: Sources, nodes: Out<u32> }
}

/// The nodes of one type that have a number, in its order, and a hash table to find them.
pub(super) struct Numbering {
    pub nodes: Nodes,
    table: Span,
    /// The list cannot get longer than this, whatever is drawn.
    limit: usize,
}

impl Numbering {
    /// The words of a table for so many nodes. A third of its slots stay empty.
    pub fn table_words(room: usize) -> usize {
        2 * (room + room / 2 + 1)
    }

    /// Numbers `seeds`, which are among `total` nodes, and leaves room for `room` nodes in all.
    pub fn new(
        space: &mut Workspace,
        seeds: Option<&IdList>,
        total: usize,
        room: usize,
    ) -> Result<Self> {
        seeds.map_or(Ok(()), |seeds| space.device.check_graph().ids(seeds, 0, total))?;
        let len = seeds.map_or(0, IdList::len);
        // Seeds that repeat each take a place.
        Self::starting_with(space, seeds.ptr(), len, room, total + len)
    }

    fn starting_with(
        space: &mut Workspace,
        from: Ptr,
        len: usize,
        room: usize,
        limit: usize,
    ) -> Result<Self> {
        let room = room.max(len);
        check_len(Self::table_words(room) / 2)?;
        let nodes = Nodes { ids: space.kept(room)?, count: space.new_count()?, most: len };
        let new = Self { nodes, table: space.scratch_zeros(Self::table_words(room))?, limit };
        let enter = EnterNodes {
            table: new.table(),
            from: pointer(from),
            len,
            nodes: pointer(&new.nodes.ids),
            count: space.at(new.nodes.count),
            repeated: space.at(Count::REPEATED),
        };
        space.device.launch(enter, len).map(|()| new)
    }

    fn table(&self) -> Table {
        Table { words: pointer(&self.table), slots: self.table.len / 2 }
    }

    /// Makes room for `more` nodes beside the `known` that there are.
    pub fn reserve(&mut self, space: &mut Workspace, known: usize, more: usize) -> Result<()> {
        self.nodes.most = known;
        let room = (known + more).min(self.limit);
        if room > self.nodes.ids.len {
            *self = Self::starting_with(space, self.nodes.ids.ptr(), known, room, self.limit)?;
        }
        Ok(())
    }

    /// Numbers the sources of `draws` that are new, and returns each edge's.
    pub fn add(
        &mut self,
        space: &mut Workspace,
        draws: &Draws,
        neighbors: &IdList,
    ) -> Result<Span> {
        let (device, room) = (space.device, draws.positions.len);
        let most = (self.nodes.most + room).min(self.limit);
        device.check_graph().that(most <= self.nodes.ids.len, "a sample outgrew its room")?;
        check_len(self.nodes.most + room)?;
        let (numbers, sums, total) =
            (space.kept(room)?, space.block_sums(room)?, space.new_count()?);
        let sources = Sources {
            table: self.table(),
            base: space.at(self.nodes.count),
            count: space.at(draws.count),
            room,
            slots: pointer(&draws.spare),
            ranks: pointer(draws.spare.word(room)),
            sums: pointer(&sums),
            numbers: pointer(&numbers),
        };
        let claim = ClaimSources {
            sources,
            neighbors: pointer(neighbors),
            last_position: neighbors.len().saturating_sub(1),
            positions: pointer(&draws.positions),
            dst: pointer(&draws.dst),
            num_dst: space.at(draws.num_dst),
        };
        device.launch(claim, room)?;
        let ticket = space.at(Count::TICKET);
        device.launch(CountFirsts { sources, ticket, total: space.at(total) }, room)?;
        device.launch(NumberSources { sources, nodes: pointer(&self.nodes.ids) }, room)?;
        if room > 0 {
            (self.nodes.count, self.nodes.most) = (total, most);
        }
        Ok(numbers)
    }
}
