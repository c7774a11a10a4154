//! The loop that drives a transform.

use gpuwhy_config::TransformSettings;
use gpuwhy_model::{Batch, Loss, Mono};
use gpuwhy_transforms::Transform;
use tokio::sync::watch;

use super::order::Order;
use super::{Outlet, Pace, Queue};

pub(super) async fn drive(
    mut transform: Box<dyn Transform>,
    mut settings: watch::Receiver<TransformSettings>,
    queue: &Queue,
    outlet: Outlet,
    pace: Pace,
) {
    let (mut order, mut reached) = (Order::new(pace), Mono::default());
    loop {
        let delivery = queue.receive().await;
        if settings.has_changed().unwrap_or(false) {
            transform.reconfigure(&settings.borrow_and_update());
        }
        let (inputs, watermark) = if transform.needs_order() {
            order.release(delivery)
        } else {
            // An input that a reload has added starts from zero.
            reached = reached.max(delivery.watermark());
            let events = delivery.events.into_iter().map(|(_, event)| event);
            (events.collect(), reached)
        };
        let mut events = Vec::new();
        for event in &inputs {
            transform.process(event, &mut events);
        }
        if watermark == Mono::MAX {
            // The memos stay as they were, for whoever takes over.
            transform.finish(&mut events);
        } else {
            transform.advance(watermark, &mut events);
            for (job, memo) in transform.take_memos() {
                let mut memos = outlet.memos().lock();
                match memo {
                    Some(memo) => memos.insert(job, memo),
                    None => memos.remove(&job),
                };
            }
        }
        outlet.meter().set_held(order.level());
        outlet
            .meter()
            .set_lost(Loss::TableFull, transform.evicted());
        outlet.send_paced(&Batch { watermark, events }).await;
        if watermark == Mono::MAX {
            return;
        }
    }
}
