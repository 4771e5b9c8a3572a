//! Events on consumer objects.

use kbind_api::names::manager;
use kbind_controller::Recorder;
use kube::Client;

pub fn recorder(client: &Client) -> Recorder {
    Recorder::new(client, manager::KONNECTOR)
}
