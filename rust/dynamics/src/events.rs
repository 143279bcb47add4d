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
/// A state that reaches a switch within this share of a step, and stays, is on it already.
const AT_ONCE: f64 = 0.2;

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
            let at_end = |states: &[Expr<'g>]| evaluate(&arguments(1.0, states), &|_| None).1[index];
            let staying = ahead(is_on);
            let (towards, beyond) =
                (at_end(&staying).margin - now.margin, at_end(&ahead(1.0 - is_on)).margin - now.margin);
            let changes = at_end(&equations.limited(staying)).is_on.with(Op::Xor, now.is_on);

            let before = (-now.margin / towards).with(Op::Max, 0.0).with(Op::Min, 1.0);
            let slides = (towards * beyond).with(Op::Less, 0.0);
            let after = slides.select(towards / (towards - beyond), 1.0);
            let weight = |changed: Expr<'g>| is_on + changed * (1.0 - 2.0 * is_on);
            // From exactly zero, `sign` would be zero at the first stage although the state is leaving.
            let leaves = now.margin.with(Op::Equal, 0.0).with(Op::And, towards.with(Op::NotEqual, 0.0));
            let over_step = changes.select((1.0 - before) * after, 0.0);
            let is_stuck = changes.with(Op::And, slides).with(Op::And, before.with(Op::Less, AT_ONCE));
            [
                Blend { applies: changes.with(Op::Or, leaves), weight: weight(over_step) },
                Blend { applies: is_stuck, weight: weight(after) },
            ]
        };
        let blends = switches.iter().enumerate().map(blend_of).collect();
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
