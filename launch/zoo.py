"""RL Baselines3 Zoo's training script, with our two algorithms added. It takes the Zoo's own arguments."""

from rl_zoo3.train import train
from rl_zoo3.utils import ALGOS

from robot_adb import FactorizedNPG, FactorizedPPO

if __name__ == "__main__":
    ALGOS.update(factorized_ppo=FactorizedPPO, factorized_npg=FactorizedNPG)
    train()
