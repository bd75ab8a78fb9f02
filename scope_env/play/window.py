"""A window that shows frames at a steady rate."""

import os

import numpy as np

SHORTEST_SIDE = 512  # small frames are enlarged by a whole factor to about this


class Window:
    """Opens at the first frame, so that making an env needs neither pygame nor a display."""

    def __init__(self, title: str, fps: float) -> None:
        self.title, self.fps = title, fps
        self._open = False

    def show(self, frame: np.ndarray) -> None:
        """Draws uint8 (H, W, 3), then waits out the frame's time, so that input read next is fresh."""
        os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
        import pygame

        height, width, _ = frame.shape
        if not self._open:
            zoom = max(1, SHORTEST_SIDE // min(height, width))
            pygame.display.init()
            pygame.display.set_caption(self.title)
            pygame.display.set_mode((width * zoom, height * zoom), pygame.RESIZABLE)
            self._clock, self._open = pygame.time.Clock(), True
        pygame.event.pump()
        screen = pygame.display.get_surface()
        assert screen is not None
        picture = pygame.image.frombuffer(frame.tobytes(), (width, height), "RGB")
        place = picture.get_rect().fit(screen.get_rect())
        screen.fill("black")
        screen.blit(pygame.transform.scale(picture, place.size), place)
        pygame.display.flip()
        self._clock.tick(self.fps)

    def close(self) -> None:
        if self._open:
            import pygame

            pygame.display.quit()
            self._open = False
