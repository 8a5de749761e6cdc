/// A vector clock: how much of each agent's work is included.
#[derive(Clone, Default)]
pub struct Clock(Vec<u64>);

impl Clock {
    pub fn get(&self, agent: usize) -> u64 {
        self.0.get(agent).copied().unwrap_or(0)
    }

    pub fn raise(&mut self, agent: usize, time: u64) {
        if self.0.len() <= agent {
            self.0.resize(agent + 1, 0);
        }
        self.0[agent] = self.0[agent].max(time);
    }

    pub fn join(&mut self, other: &Clock) {
        other.0.iter().enumerate().for_each(|(agent, &time)| self.raise(agent, time));
    }
}
