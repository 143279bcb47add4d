//! Crossing a switch within a step.
//!
//! An integrator that meets `sign` or `where` at its stages is only of first order, and chatters where the
//! system should stick. So a step first looks ahead for switches that will change, and holds each at the
//! share of the step that it will spend on. Where both sides push back towards the switch, that is the share
//! which keeps the state on it (Filippov's solution): dry friction sticks.

use freerun_kernel::{Blend, Expr, Op, Switch};

use crate::equations::Equations;

/// Each switch costs another evaluation of the equations. With more than this, they are left to the stages.
const MOST_SWITCHES: usize = 12;
/// A sliding state misses its switch by a little. Within these shares of a step it counts as on it already.
const ON_IT_TO_STAY: f64 = 0.2;
const ON_IT_TO_LEAVE: f64 = 0.02;
/// A band can be narrower than a step's error, so a state that it will catch is aimed a little short of it.
const UNDERSHOOT: f64 = 0.9;

/// A switch at the end of a step. One that has passed right through its band counts as having entered it.
fn seen_from<'g>(start: &Switch<'g>, end: Switch<'g>) -> Switch<'g> {
    let Some((from, to)) = start.band.zip(end.band) else { return end };
    let has_passed = (from.offset * to.offset).with(Op::Less, 0.0).with(Op::And, from.is_inside.then(Op::Not));
    let is_on = has_passed.select(start.is_on.then(Op::Not), end.is_on);
    Switch { margin: has_passed.select(to.far_margin, end.margin), is_on, band: None }
}

/// The switches at the start of one step.
pub(crate) struct Events<'a, 'g> {
    equations: &'a Equations,
    switches: Vec<Switch<'g>>,
    /// For each, its blend over the step, and at this instant.
    blends: Vec<[Blend<'g>; 2]>,
}

impl<'a, 'g> Events<'a, 'g> {
    /// Looks ahead by `reach` with Euler's step. `arguments` gives the equations' arguments at a share of it.
    pub fn foresee(
        equations: &'a Equations,
        states: &[Expr<'g>],
        reach: Expr<'g>,
        arguments: impl Fn(f64, &[Expr<'g>]) -> Vec<Expr<'g>>,
    ) -> Self {
        let (graph, start) = (reach.graph, arguments(0.0, states));
        let evaluate = |arguments: &[Expr<'g>], blend: &dyn Fn(usize) -> Option<Blend<'g>>| {
            let mut switches = Vec::new();
            let slopes = equations.update.call_blended(graph, arguments, equations.shape.parameters, |switch| {
                switches.push(switch);
                blend(switches.len() - 1)
            });
            (slopes, switches)
        };
        let (_, mut switches) = evaluate(&start, &|_| None);
        switches.truncate(if switches.len() > MOST_SWITCHES { 0 } else { switches.len() });

        let blend_of = |(index, now): (usize, &Switch<'g>)| {
            let is_on = now.is_on.select(1.0, 0.0);
            let ahead = |weight: Expr<'g>| -> Vec<_> {
                // Two comparisons of the same margin, such as `v > 0` and `v < 0`, are each looked at alone.
                let held = |other: usize| (other == index).then(|| Blend { applies: graph.number(1.0), weight });
                states.iter().zip(evaluate(&start, &held).0).map(|(&state, slope)| state + reach * slope).collect()
            };
            let at_end = |states: &[Expr<'g>]| seen_from(now, evaluate(&arguments(1.0, states), &|_| None).1[index]);
            let staying = ahead(is_on);
            let (towards, beyond) =
                (at_end(&staying).margin - now.margin, at_end(&ahead(1.0 - is_on)).margin - now.margin);
            let changes = at_end(&equations.limited(staying)).is_on.with(Op::Xor, now.is_on);

            let before = (-now.margin / towards).with(Op::Max, 0.0).with(Op::Min, 1.0);
            let slides = (towards * beyond).with(Op::Less, 0.0);
            let after = slides.select(towards / (towards - beyond), 1.0);
            let mut changed = (1.0 - before) * after;
            let mut is_caught = graph.number(0.0);
            if let Some(band) = now.band {
                // Within a band the state either runs on to its far edge, or all but stops.
                let width = (now.margin + band.far_margin).then(Op::Abs);
                let to_cross = slides.select(f64::INFINITY, width / beyond.then(Op::Abs));
                let enters = changes.with(Op::And, band.is_inside.then(Op::Not));
                is_caught = enters.with(Op::And, graph.number(1.0).with(Op::Less, to_cross));
                let entering = is_caught.select((1.0 - UNDERSHOOT * before) * after, changed.with(Op::Min, to_cross));
                changed = enters.select(entering, changed);
            }

            let weight = |changed: Expr<'g>| is_on + changed * (1.0 - 2.0 * is_on);
            // From exactly zero, `sign` would be zero at the first stage although the state is leaving.
            let leaves = now.margin.with(Op::Equal, 0.0).with(Op::And, towards.with(Op::NotEqual, 0.0));
            let is_there = changes.with(Op::And, before.with(Op::Less, slides.select(ON_IT_TO_STAY, ON_IT_TO_LEAVE)));
            let over_step =
                Blend { applies: changes.with(Op::Or, leaves), weight: weight(changes.select(changed, 0.0)) };
            let at_once = Blend { applies: is_there.with(Op::Or, leaves), weight: weight(is_there.select(after, 0.0)) };
            ([over_step, at_once], is_caught)
        };
        let (mut blends, caught): (Vec<_>, Vec<_>) = switches.iter().enumerate().map(blend_of).unzip();

        // A state that is caught at a band's edge never reaches a switch in its middle.
        for (band, is_caught) in switches.iter().zip(caught).filter_map(|(switch, caught)| Some((switch.band?, caught)))
        {
            for (inner, [over_step, _]) in switches.iter().zip(&mut blends) {
                if inner.margin.is_same(band.offset) || inner.margin.is_same(0.0 - band.offset) {
                    over_step.weight = is_caught.select(inner.is_on, over_step.weight);
                }
            }
        }
        Self { equations, switches, blends }
    }

    /// The states' derivatives, at any stage of the step.
    pub fn update(&self, arguments: &[Expr<'g>]) -> Vec<Expr<'g>> {
        let mut blends = self.blends.iter().map(|[over_step, _]| *over_step);
        self.equations
            .update
            .call_blended(arguments[0].graph, arguments, self.equations.shape.parameters, |_| blends.next())
    }

    /// The outputs at the start of the step. Stuck friction is then the force that holds the state still.
    pub fn observe(&self, arguments: &[Expr<'g>]) -> Vec<Expr<'g>> {
        let blend = |switch: Switch<'g>| {
            let place = self.switches.iter().position(|known| known.is_on.is_same(switch.is_on))?;
            Some(self.blends[place][1])
        };
        self.equations.observe.call_blended(arguments[0].graph, arguments, self.equations.shape.parameters, blend)
    }
}
