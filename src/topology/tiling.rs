//! The dense blocks of some relations, on a device.

use std::sync::Arc;

use super::derived::Batch;
use super::edges::{Member, Source, Topology, once};
use super::tiles::Found;
use crate::backend::{HostIds, IdList, Other, Survey, Tile, Tiles};
use crate::{Device, End, Result};

const OP: &str = "attend";

pub(crate) struct Tiling {
    pub tiles: Tiles,
    /// For each relation, the edges of the destinations that no tile serves.
    pub rest: Vec<Option<Arc<Topology>>>,
}

impl Topology {
    /// The tiles common to relations over the same nodes, if those hold half of the edges.
    pub fn tiling(relations: &[&Arc<Self>], device: &Device) -> Result<Option<Arc<Tiling>>> {
        let Some((first, others)) = relations.split_first() else { return Ok(None) };
        let find = || {
            let tiling = match small_members(relations) {
                Some(members) => of_members(&members, first.counts(), device)?,
                None if relations.iter().all(|own| own.is_built_on(device)) => {
                    on_device(relations, device)?
                }
                None => on_host(relations, device)?,
            };
            Ok(tiling.map(Arc::new))
        };
        Ok(Option::clone(&*first.cache.get_joint(&[device.id()], others, find)?))
    }

    /// The relation as the mask of one tile; `None` if an edge is repeated.
    #[inline]
    fn whole_mask(&self) -> Result<Option<&[u32]>> {
        let build = || {
            let [columns, rows] = self.counts().map(|count| count as u32);
            let tile = Tile { row: 0, rows, column: 0, columns, first_cell: 0 };
            let (mut words, pitch) = (vec![0u32; tile.cells() / 32], tile.pitch());
            let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut words);
            let (src, dst) = (self.endpoints(OP, End::Src)?, self.endpoints(OP, End::Dst)?);
            for (&u, &v) in src.iter().zip(dst.iter()) {
                bytes[(v as usize * pitch + u as usize) / 8] |= 1 << (u % 8);
            }
            let bits: usize = words.iter().map(|word| word.count_ones() as usize).sum();
            Ok((bits == src.len()).then(|| words.into()))
        };
        Ok(once(&self.mask, build)?.as_deref())
    }
}

fn on_host(relations: &[&Arc<Topology>], device: &Device) -> Result<Option<Tiling>> {
    let counts = relations[0].counts();
    let lists = relations.iter().map(|relation| {
        let [src, dst] = End::BOTH.map(|end| relation.endpoints(OP, end));
        Ok((&src?[..], &dst?[..]))
    });
    let found = Found::new(&lists.collect::<Result<Vec<_>>>()?, counts[1]);
    let Some(Found { tiles, masks, rest }) = found else { return Ok(None) };
    let rest = rest.into_iter().map(|(src, dst)| {
        let rest = Topology::new(counts[0], counts[1], src, dst)?;
        Ok((rest.num_edges() > 0).then(|| rest.into()))
    });
    let tiles = Tiles::new(counts, tiles, relations.len(), HostIds::new(masks).on(device, OP)?)?;
    Ok(Some(Tiling { tiles, rest: rest.collect::<Result<_>>()? }))
}

/// The survey that checked all of `relations`, and their places in it, unless they should have one
/// of their own: others in it may have hidden their blocks.
fn common_survey(relations: &[&Arc<Topology>]) -> Option<(Arc<Survey>, Vec<usize>)> {
    let surveys = relations.iter().map(|relation| match &relation.source {
        Source::Device(resident) => resident.survey.as_ref(),
        _ => None,
    });
    let surveys = surveys.collect::<Option<Vec<_>>>()?;
    let survey = &surveys[0].0;
    let rest: usize = survey.relations.iter().map(|own| own.rest).sum();
    let edges: usize =
        survey.relations.iter().flat_map(|own| &own.ends).map(|ends| ends[0].len()).sum();
    let is_settled = 2 * rest <= edges || surveys.len() == survey.relations.len();
    (is_settled && surveys.iter().all(|own| Arc::ptr_eq(&own.0, survey)))
        .then(|| (survey.clone(), surveys.iter().map(|own| own.1).collect()))
}

fn on_device(relations: &[&Arc<Topology>], device: &Device) -> Result<Option<Tiling>> {
    let counts = relations[0].counts();
    let (survey, places) = match common_survey(relations) {
        Some(found) => found,
        None => {
            let lists =
                relations.iter().map(|own| own.ends_on(device)).collect::<Result<Vec<_>>>()?;
            let views: Vec<_> =
                lists.iter().map(|ends| ends.each_ref().map(IdList::as_ends)).collect();
            (device.survey(counts, &views)?.into(), (0..relations.len()).collect())
        }
    };
    let surveyed = || places.iter().map(|&place| &survey.relations[place]);
    let edges: usize = relations.iter().map(|relation| relation.num_edges()).sum();
    let pays = 2 * surveyed().map(|own| own.rest).sum::<usize>() <= edges;
    let Some(all) = survey.masks.as_ref().filter(|_| pays) else { return Ok(None) };

    let words = survey.tiles.iter().map(Tile::cells).sum::<usize>() / 32;
    let (mut masks, share) = (device.splice(places.len()), all.len() / survey.relations.len());
    places.iter().for_each(|place| masks.range(all, place * share..place * share + words, [1, 0]));
    let tiles =
        Tiles::new(counts, survey.tiles.clone(), places.len(), masks.finish(IdList::ANY_WORD)?)?;
    let rest = relations.iter().zip(surveyed()).map(|(relation, own)| {
        let (Some(left_out), Some([_, dst])) = (&own.left_out, &own.ends) else { return Ok(None) };
        let flags = device.take(left_out, dst, 2)?;
        let edges = device.differences(&flags, Other::Value(0), Some(own.rest))?;
        Ok(Some(relation.select_resident(&edges)?.into()))
    });
    Ok(Some(Tiling { tiles, rest: rest.collect::<Result<_>>()? }))
}

fn fits_a_tile(member: &Member) -> bool {
    member.counts[0].max(member.counts[1]) <= Tile::MAX_SIDE
}

/// Each relation's members, if all are batches of the same nodes whose edges are mostly in members
/// that each fit a tile. Otherwise the blocks have to be found from the edges.
fn small_members<'a>(relations: &[&'a Arc<Topology>]) -> Option<Vec<&'a [Member]>> {
    let batches = relations.iter().map(|relation| match &relation.source {
        Source::Batch(members) => Some(&members[..]),
        _ => None,
    });
    let batches = batches.collect::<Option<Vec<_>>>()?;
    let counts = |members: &'a [Member]| members.iter().map(|member| member.counts);
    let small = batches.iter().copied().flatten().filter(|member| fits_a_tile(member));
    let edges: usize = relations.iter().map(|relation| relation.num_edges()).sum();
    (batches[1..].iter().all(|own| counts(own).eq(counts(batches[0])))
        && 2 * small.map(|member| member.edges as usize).sum::<usize>() >= edges)
        .then_some(batches)
}

/// Makes each member a tile, from the mask that it keeps. Where the batch as a whole is dense enough,
/// its sparser members are tiles too, since a gather beside the tiles costs more than they do.
fn of_members(
    batches: &[&[Member]],
    counts: [usize; 2],
    device: &Device,
) -> Result<Option<Tiling>> {
    let (first, relations) = (batches[0], batches.len());
    let edges = |index: usize| batches.iter().map(|own| own[index].edges as usize).sum::<usize>();
    let cells =
        |index: usize| first[index].counts.iter().map(|&count| count as usize).product::<usize>();
    let is_dense = |edges: usize, cells: usize| edges * Tile::CELLS_PER_EDGE >= cells * relations;
    let mut chosen: Vec<usize> =
        (0..first.len()).filter(|&index| fits_a_tile(&first[index]) && edges(index) > 0).collect();
    let sum = |chosen: &[usize], of: &dyn Fn(usize) -> usize| {
        chosen.iter().map(|&index| of(index)).sum::<usize>()
    };
    if !is_dense(sum(&chosen, &edges), sum(&chosen, &cells)) {
        chosen.retain(|&index| is_dense(edges(index), cells(index)));
    }
    let total: usize = (0..first.len()).map(edges).sum();
    let pays = |chosen: &[usize]| {
        let served = sum(chosen, &edges);
        served > 0 && 2 * served >= total && served >= Tile::MIN_EDGES * relations * chosen.len()
    };
    if !pays(&chosen) {
        return Ok(None);
    }
    let candidates = std::mem::take(&mut chosen);
    'members: for index in candidates {
        for own in batches {
            if !own[index].mask.is_set() && own[index].topology.whole_mask()?.is_none() {
                continue 'members;
            }
        }
        chosen.push(index);
    }
    if !pays(&chosen) {
        return Ok(None);
    }

    let (mut tiles, mut next) = (Vec::with_capacity(chosen.len()), chosen.iter().peekable());
    let (mut column, mut row, mut first_cell) = (0, 0, 0);
    for (index, &Member { counts: [columns, rows], .. }) in first.iter().enumerate() {
        if next.next_if_eq(&&index).is_some() {
            let tile = Tile { row, rows, column, columns, first_cell };
            first_cell += tile.cells() as u64;
            tiles.push(tile);
        }
        (column, row) = (column + columns, row + rows);
    }
    let masks = join_masks(batches, &chosen, &tiles, device)?;
    let rest = batches.iter().map(|members| without(members, &chosen)).collect::<Result<_>>()?;
    Ok(Some(Tiling { tiles: Tiles::new(counts, tiles, relations, masks)?, rest }))
}

fn join_masks(
    batches: &[&[Member]],
    chosen: &[usize],
    tiles: &[Tile],
    device: &Device,
) -> Result<IdList> {
    let members = batches.iter().flat_map(|own| chosen.iter().map(|&index| &own[index]).zip(tiles));
    let mask = |member| Ok(Topology::whole_mask(member)?.unwrap_or_default());
    if !device.capabilities().builds_structure {
        let masks =
            members.map(|(member, _)| mask(&member.topology)).collect::<Result<Vec<_>>>()?;
        return HostIds::new(masks.concat()).on(device, OP);
    }
    let mut masks = device.splice(batches.len() * chosen.len());
    for (member, tile) in members {
        let (own, words) = (&*member.topology, tile.cells() / 32);
        if !masks.shelved(member.mask, words, 0) {
            masks.kept(&own.mask_place, words, 0, || mask(own))?;
        }
    }
    masks.finish(IdList::ANY_WORD)
}

/// The batch with the same nodes, and without the edges of the `chosen` members.
fn without(members: &[Member], chosen: &[usize]) -> Result<Option<Arc<Topology>>> {
    if chosen.len() == members.len() {
        return Ok(None);
    }
    let (mut rest, mut gap, mut chosen) =
        (Batch::with_capacity(8), [0; 2], chosen.iter().peekable());
    let no_edges = |[sources, destinations]: [usize; 2]| {
        Topology::new(sources, destinations, Vec::new(), Vec::new()).map(Arc::new)
    };
    for (index, Member { topology, counts, edges, .. }) in members.iter().enumerate() {
        if chosen.next_if_eq(&&index).is_some() || *edges == 0 {
            gap = [gap[0] + counts[0] as usize, gap[1] + counts[1] as usize];
            continue;
        }
        rest.push(&no_edges(std::mem::take(&mut gap))?)?;
        rest.push(topology)?;
    }
    rest.push(&no_edges(gap)?)?;
    Ok(Some(rest.finish()?).filter(|rest| rest.num_edges() > 0).map(Arc::new))
}
